-- Leases and presence are judged by the database's clock, not by any instance's.
CREATE FUNCTION unix_now() RETURNS double precision LANGUAGE sql
    AS 'SELECT extract(epoch FROM clock_timestamp())::double precision';

-- Payloads are bytea because text and jsonb refuse NUL and lone surrogates.
CREATE TABLE turns (
    ord BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    epoch INTEGER NOT NULL,
    holder TEXT,
    stage TEXT NOT NULL,
    nudged INTEGER NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    next_sequence BIGINT NOT NULL,
    owner TEXT NOT NULL,
    conversation_id TEXT,
    parent_id TEXT,
    idempotency_key TEXT,
    digest TEXT NOT NULL,
    ephemeral INTEGER NOT NULL,
    record BYTEA NOT NULL,
    request BYTEA NOT NULL,
    output BYTEA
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
    last BIGINT NOT NULL,
    first BIGINT NOT NULL,
    frames BYTEA NOT NULL,
    PRIMARY KEY (turn_id, last)
);

CREATE TABLE entries (
    ord BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    turn_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    conversation_id TEXT,
    kind TEXT NOT NULL,
    item_id TEXT,
    shown BYTEA,
    sent BYTEA,
    UNIQUE (turn_id, position)
);
CREATE INDEX entries_by_conversation ON entries (conversation_id, ord) WHERE conversation_id IS NOT NULL;

CREATE TABLE conversations (
    ord BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    revision INTEGER NOT NULL,
    metadata BYTEA NOT NULL
);
CREATE INDEX conversations_by_owner ON conversations (owner, ord);
CREATE INDEX conversations_by_age ON conversations (updated_at);

CREATE TABLE instances (id TEXT PRIMARY KEY, renewed_at DOUBLE PRECISION NOT NULL);
CREATE TABLE presence (turn_id TEXT PRIMARY KEY, seen_at DOUBLE PRECISION NOT NULL);
