"""What `doctor` asks of an endpoint, and what it makes of the answers."""
