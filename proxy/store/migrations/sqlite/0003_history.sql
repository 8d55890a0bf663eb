-- The turn that answered this one's request in text. It stays set when that turn is deleted.
ALTER TABLE turns ADD COLUMN answered_by TEXT;
-- Whatever went on from an older turn has answered it.
UPDATE turns SET answered_by = 'unknown'
WHERE EXISTS (SELECT 1 FROM turns AS child WHERE child.parent_id = turns.id)
    OR EXISTS (SELECT 1 FROM turns AS later WHERE later.conversation_id = turns.conversation_id AND later.ord > turns.ord);

-- A turn keeps its request's digest only until its caller has the reply.
UPDATE turns SET digest = '' WHERE stage IN ('ended', 'expired');
CREATE INDEX turns_undelivered ON turns (digest, ord) WHERE digest <> '';
