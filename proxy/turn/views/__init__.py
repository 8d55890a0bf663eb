"""What clients are shown of a turn."""
