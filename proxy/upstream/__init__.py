"""Talking to agents. aiohttp's client exceptions end here."""
