"""What the agent is sent, and how a history that a client replays is known again."""
