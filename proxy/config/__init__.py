"""TOML, environment and flags to frozen settings."""
