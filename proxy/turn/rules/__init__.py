"""One subject of a turn in each file, for the machine and the gateway alike."""
