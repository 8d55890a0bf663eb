"""Makes one well-formed stream of whatever an agent's segments hold."""
