-- No row is rewritten. Rows of format 1 stay readable as they are.

-- A turn's long strings, each once. Packed events, entries and outputs hold a text's name in its place.
-- A text that only events use is not `lasting`, and goes when they do.
CREATE TABLE texts (
    turn_id TEXT NOT NULL,
    name TEXT NOT NULL,
    lasting INTEGER NOT NULL,
    text BLOB NOT NULL,
    UNIQUE (turn_id, name)
);
-- The size of a packed value once it is unpacked.
ALTER TABLE events ADD COLUMN size INTEGER;
ALTER TABLE turns ADD COLUMN output_size INTEGER;

ALTER TABLE turns ADD COLUMN text_digest TEXT;
CREATE INDEX turns_by_text ON turns (text_digest, owner, ord) WHERE text_digest IS NOT NULL;
CREATE INDEX turns_unfinished ON turns (owner) WHERE NOT stage IN ('ended', 'expired');
CREATE INDEX turns_held ON turns (id || ' ' || epoch) WHERE holder IS NOT NULL;
CREATE INDEX entries_by_item ON entries (item_id, ord) WHERE item_id IS NOT NULL;
CREATE INDEX entries_revising ON entries (turn_id, position) WHERE kind = 'revision';

-- What lists filter turns by. `unlisted` names the turns whose row here is missing or out of date.
CREATE TABLE listings (
    ord INTEGER PRIMARY KEY,
    created_at REAL NOT NULL,
    owner TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    route TEXT NOT NULL,
    state TEXT NOT NULL,
    code TEXT
);
CREATE INDEX listings_by_time ON listings (created_at);
CREATE INDEX listings_by_name ON listings (owner_name, created_at);
CREATE INDEX listings_by_route ON listings (route, created_at);
CREATE INDEX listings_by_state ON listings (state, created_at);
CREATE INDEX listings_by_code ON listings (code, created_at) WHERE code IS NOT NULL;
CREATE INDEX owned_by_time ON listings (owner, created_at);
CREATE INDEX owned_by_name ON listings (owner, owner_name, created_at);
CREATE INDEX owned_by_route ON listings (owner, route, created_at);
CREATE INDEX owned_by_state ON listings (owner, state, created_at);
CREATE INDEX owned_by_code ON listings (owner, code, created_at) WHERE code IS NOT NULL;

CREATE TABLE unlisted (number INTEGER PRIMARY KEY, ord INTEGER NOT NULL);
INSERT INTO unlisted (ord) SELECT ord FROM turns;
CREATE TRIGGER turn_added AFTER INSERT ON turns BEGIN INSERT INTO unlisted (ord) VALUES (new.ord); END;
CREATE TRIGGER turn_moved AFTER UPDATE ON turns WHEN old.stage <> new.stage OR old.since <> new.since
    BEGIN INSERT INTO unlisted (ord) VALUES (new.ord); END;
CREATE TRIGGER turn_removed AFTER DELETE ON turns BEGIN INSERT INTO unlisted (ord) VALUES (old.ord); END;

-- Where a deleted row stood in its list, so that it still serves as a cursor. `scope` is its owner or conversation.
CREATE TABLE deleted (
    list TEXT NOT NULL,
    scope TEXT NOT NULL,
    id TEXT NOT NULL,
    ord INTEGER NOT NULL,
    created_at REAL,
    deleted_at REAL NOT NULL
);
CREATE INDEX deleted_by_id ON deleted (id, scope);
CREATE INDEX deleted_by_age ON deleted (deleted_at);

-- Turns whose rows are still to be deleted, in slices: all of them, or only the events.
CREATE TABLE to_purge (turn_id TEXT PRIMARY KEY, whole INTEGER NOT NULL);

CREATE TABLE damaged (turn_id TEXT NOT NULL, source TEXT NOT NULL, found_at REAL NOT NULL, content BLOB);
CREATE INDEX damaged_by_turn ON damaged (turn_id);

CREATE TABLE starts (owner TEXT NOT NULL, started_at REAL NOT NULL);
CREATE INDEX starts_by_owner ON starts (owner, started_at);

CREATE TABLE hooks (
    ord INTEGER PRIMARY KEY,
    receiver TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at REAL NOT NULL,
    due_at REAL NOT NULL,
    attempts INTEGER NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (receiver, id)
);
CREATE INDEX hooks_by_due ON hooks (receiver, due_at);

ALTER TABLE instances ADD COLUMN format INTEGER;
