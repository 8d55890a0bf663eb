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
