"""The `turns` commands. They use a running proxy's public API, and never its store."""
