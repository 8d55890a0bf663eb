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
