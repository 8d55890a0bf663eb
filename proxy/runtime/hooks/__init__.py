"""Webhooks: what a turn's news becomes, and how it leaves the outbox."""
