-- The turn that answered this one's request in text. It stays set when that turn is deleted.
ALTER TABLE turns ADD COLUMN answered_by TEXT;

-- A turn keeps its request's digest only until its caller has the reply.
UPDATE turns SET digest = '' WHERE stage IN ('ended', 'expired');
CREATE INDEX turns_undelivered ON turns (digest, ord) WHERE digest <> '';
