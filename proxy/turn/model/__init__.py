"""The data that the rules work on."""
