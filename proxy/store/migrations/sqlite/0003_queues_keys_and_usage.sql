DROP TRIGGER turn_added;
DROP TRIGGER turn_moved;
DROP TRIGGER turn_removed;

-- Lists filter turns by columns of their own. The defaults stay in a row whose record cannot be read.
DROP TABLE listings;
DROP TABLE unlisted;
ALTER TABLE turns ADD COLUMN created_at REAL NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN owner_name TEXT NOT NULL DEFAULT '';
ALTER TABLE turns ADD COLUMN route TEXT NOT NULL DEFAULT '';
ALTER TABLE turns ADD COLUMN state TEXT NOT NULL DEFAULT 'failed';
ALTER TABLE turns ADD COLUMN code TEXT;
DROP INDEX turns_by_owner;
CREATE INDEX turns_by_time ON turns (created_at);
CREATE INDEX turns_by_name ON turns (owner_name, created_at);
CREATE INDEX turns_by_route ON turns (route, created_at);
CREATE INDEX turns_by_state ON turns (state, created_at);
CREATE INDEX turns_by_code ON turns (code, created_at) WHERE code IS NOT NULL;
CREATE INDEX owned_by_time ON turns (owner, created_at);
CREATE INDEX owned_by_name ON turns (owner, owner_name, created_at);
CREATE INDEX owned_by_route ON turns (owner, route, created_at);
CREATE INDEX owned_by_state ON turns (owner, state, created_at);
CREATE INDEX owned_by_code ON turns (owner, code, created_at) WHERE code IS NOT NULL;

-- Conversations are listed as turns are. A deleted one keeps its place, just before the next that was made.
DROP INDEX conversations_by_owner;
CREATE INDEX conversations_by_time ON conversations (created_at);
CREATE INDEX conversations_by_owner ON conversations (owner, created_at);
UPDATE deleted SET created_at = coalesce(
    (SELECT created_at FROM conversations WHERE conversations.ord > deleted.ord ORDER BY conversations.ord LIMIT 1),
    deleted_at
) WHERE list = 'conversations';

-- What format 2 set aside stays with its turn, and goes when that does. An entry that it emptied is unreadable.
INSERT INTO texts (turn_id, name, lasting, text)
SELECT turn_id, substr('damaged ' || row_number() OVER () || ' ' || source || '      ', 1, 21) || ' ' || printf('%x', length(content)),
    1, content
FROM damaged WHERE turn_id <> '' AND content IS NOT NULL;
UPDATE entries SET shown = CAST('lost' AS BLOB)
WHERE shown IS NULL AND sent IS NULL AND turn_id IN (SELECT turn_id FROM damaged WHERE source LIKE 'entries.%');
DROP TABLE damaged;

-- The turn that a webhook tells of, so that its metadata goes when the turn does.
ALTER TABLE hooks ADD COLUMN turn_id TEXT;
CREATE INDEX hooks_by_turn ON hooks (turn_id);

-- All instances have the store's format. An older one that was only frozen cannot renew its lease without this.
ALTER TABLE instances DROP COLUMN format;

-- The turn that answered this one's request in text. It stays set when that turn is deleted.
ALTER TABLE turns ADD COLUMN answered_by TEXT;
-- Whatever went on from an older turn has answered it.
UPDATE turns SET answered_by = 'unknown'
WHERE EXISTS (SELECT 1 FROM turns AS child WHERE child.parent_id = turns.id)
    OR EXISTS (SELECT 1 FROM turns AS later WHERE later.conversation_id = turns.conversation_id AND later.ord > turns.ord);

-- A turn keeps its request's digest only until its caller has the reply.
UPDATE turns SET digest = '' WHERE stage IN ('ended', 'expired');
CREATE INDEX turns_undelivered ON turns (digest, ord) WHERE digest <> '';

-- A conversation's items are found by hashes: of their id, and of what ties a call to its replies.
ALTER TABLE entries ADD COLUMN id_hash INTEGER;
ALTER TABLE entries ADD COLUMN call_hash INTEGER;
CREATE INDEX entries_by_id_hash ON entries (id_hash) WHERE id_hash IS NOT NULL;
CREATE INDEX entries_by_call_hash ON entries (call_hash) WHERE call_hash IS NOT NULL;

-- A row for each key that a value may be under, and none in a plain store. Each holds the key of digests, encrypted.
CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    digest_key BLOB NOT NULL,
    taken_up_at REAL NOT NULL,
    -- Until the files are rebuilt, they may have remains of the plain store.
    needs_rebuild INTEGER NOT NULL
);

-- The ids of an instance's keys, separated by spaces. It encrypts with the first.
ALTER TABLE instances ADD COLUMN key_ids TEXT NOT NULL DEFAULT '';

-- 0 for a turn that has begun. Otherwise 2 if Stop withdrew it, and 1 if not.
ALTER TABLE turns ADD COLUMN unbegun INTEGER NOT NULL DEFAULT 0;
CREATE INDEX turns_in_line ON turns (conversation_id, ord) WHERE NOT stage IN ('ended', 'expired');

-- What each ended turn cost. A row is added to the totals once, and goes after 90 days.
CREATE TABLE usage_log (
    ord INTEGER PRIMARY KEY,
    is_added INTEGER NOT NULL DEFAULT 0,
    start REAL NOT NULL,
    owner TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    route TEXT NOT NULL,
    state TEXT NOT NULL,
    turns REAL NOT NULL,
    segments REAL NOT NULL,
    steps REAL NOT NULL,
    seconds REAL NOT NULL,
    input_tokens REAL NOT NULL,
    output_tokens REAL NOT NULL
);
CREATE INDEX usage_by_time ON usage_log (start);
CREATE INDEX usage_to_add ON usage_log (is_added) WHERE is_added = 0;

-- The totals of `days` days from `start`. Those of 0 days are one day's, over all owners.
CREATE TABLE usage_totals (
    days INTEGER NOT NULL,
    start REAL NOT NULL,
    owner TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    route TEXT NOT NULL,
    state TEXT NOT NULL,
    turns REAL NOT NULL,
    segments REAL NOT NULL,
    steps REAL NOT NULL,
    seconds REAL NOT NULL,
    input_tokens REAL NOT NULL,
    output_tokens REAL NOT NULL,
    PRIMARY KEY (days, start, owner, owner_name, route, state)
) WITHOUT ROWID;
CREATE INDEX usage_by_owner ON usage_totals (owner, days, start);

-- A digest of each thing that a turn can be searched by.
CREATE TABLE labels (
    turn_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    owner TEXT NOT NULL,
    created_at REAL NOT NULL,
    ord INTEGER NOT NULL,
    PRIMARY KEY (turn_id, digest)
) WITHOUT ROWID;
CREATE INDEX labels_by_time ON labels (digest, created_at, ord);
CREATE INDEX labels_by_owner ON labels (digest, owner, created_at, ord);

-- Conversations are found by their state, and ordered by their last activity.
ALTER TABLE turns ADD COLUMN stalled INTEGER NOT NULL DEFAULT 0;
ALTER TABLE deleted ADD COLUMN updated_at REAL;
UPDATE deleted SET updated_at = created_at;
UPDATE conversations SET updated_at = (SELECT max(since) FROM turns WHERE conversation_id = conversations.id)
WHERE updated_at < (SELECT max(since) FROM turns WHERE conversation_id = conversations.id);
CREATE INDEX conversations_by_activity ON conversations (owner, updated_at);

-- A digest of each request for approval, and the turn that decided it. It stays when the turns go.
CREATE TABLE approvals (digest TEXT NOT NULL, decided_by TEXT, since REAL NOT NULL);
CREATE INDEX approvals_by_digest ON approvals (digest);
CREATE INDEX approvals_by_turn ON approvals (decided_by);
CREATE INDEX approvals_by_age ON approvals (since);

-- What would have found a `store: false` turn that was dropped: its idempotency key, or its undelivered request.
CREATE TABLE dropped (digest TEXT NOT NULL, owner TEXT NOT NULL, until REAL NOT NULL);
CREATE INDEX dropped_by_digest ON dropped (digest);
CREATE INDEX dropped_by_age ON dropped (until);
