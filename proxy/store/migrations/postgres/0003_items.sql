-- A conversation's items are found by their id, and by a hash of what ties a call to its replies.
ALTER TABLE entries ADD COLUMN call_hash INTEGER;
CREATE INDEX transcripts_by_call ON entries (conversation_id, call_hash) WHERE call_hash IS NOT NULL;
CREATE INDEX transcripts_by_item ON entries (conversation_id, item_id) WHERE conversation_id IS NOT NULL;
