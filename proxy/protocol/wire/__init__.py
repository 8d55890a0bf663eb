"""Bytes on the wire: server-sent events and JSON."""
