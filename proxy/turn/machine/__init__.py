"""What a held turn does next. Begin with `table`."""
