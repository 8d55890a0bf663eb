CREATE TABLE turns (
    ord INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    epoch INTEGER NOT NULL,
    holder TEXT,
    stage TEXT NOT NULL,
    nudged INTEGER NOT NULL,
    since REAL NOT NULL,
    next_sequence INTEGER NOT NULL,
    owner TEXT NOT NULL,
    conversation_id TEXT,
    parent_id TEXT,
    idempotency_key TEXT,
    digest TEXT NOT NULL,
    ephemeral INTEGER NOT NULL,
    record BLOB NOT NULL,
    request BLOB NOT NULL,
    output BLOB
);
CREATE INDEX turns_by_owner ON turns (owner, ord);
CREATE INDEX turns_by_stage ON turns (stage, since);
CREATE INDEX turns_by_holder ON turns (holder, nudged) WHERE holder IS NOT NULL;
CREATE INDEX turns_by_conversation ON turns (conversation_id, ord) WHERE conversation_id IS NOT NULL;
CREATE INDEX turns_by_parent ON turns (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX turns_not_kept ON turns (since) WHERE ephemeral = 1;
CREATE UNIQUE INDEX turns_by_key ON turns (owner, idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE events (
    turn_id TEXT NOT NULL,
    last INTEGER NOT NULL,
    first INTEGER NOT NULL,
    frames BLOB NOT NULL,
    UNIQUE (turn_id, last)
);

-- Frames not yet in `events`. `contents` lists [turn_id, first, last, length] for each piece of `frames`.
CREATE TABLE journal (contents BLOB NOT NULL, frames BLOB NOT NULL);

CREATE TABLE entries (
    ord INTEGER PRIMARY KEY,
    turn_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    conversation_id TEXT,
    kind TEXT NOT NULL,
    item_id TEXT,
    shown BLOB,
    sent BLOB,
    UNIQUE (turn_id, position)
);
CREATE INDEX entries_by_conversation ON entries (conversation_id, ord) WHERE conversation_id IS NOT NULL;

CREATE TABLE conversations (
    ord INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    revision INTEGER NOT NULL,
    metadata BLOB NOT NULL
);
CREATE INDEX conversations_by_owner ON conversations (owner, ord);
CREATE INDEX conversations_by_age ON conversations (updated_at);

CREATE TABLE instances (id TEXT PRIMARY KEY, renewed_at REAL NOT NULL);
CREATE TABLE presence (turn_id TEXT PRIMARY KEY, seen_at REAL NOT NULL);
