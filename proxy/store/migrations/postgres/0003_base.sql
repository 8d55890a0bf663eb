-- The turn that a webhook tells of, so that its metadata goes when the turn does.
ALTER TABLE hooks ADD COLUMN turn_id TEXT;
