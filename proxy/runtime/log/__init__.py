"""A turn's event log: written by its holder, and followed by cursor from any instance."""
