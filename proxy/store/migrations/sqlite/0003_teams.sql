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
