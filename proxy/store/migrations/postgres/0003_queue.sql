-- 0 for a turn that has begun. Otherwise 2 if Stop withdrew it, and 1 if not.
ALTER TABLE turns ADD COLUMN unbegun INTEGER NOT NULL DEFAULT 0;
CREATE INDEX turns_in_line ON turns (conversation_id, ord) WHERE NOT stage IN ('ended', 'expired');
