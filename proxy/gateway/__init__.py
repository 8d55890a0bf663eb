"""What a caller can ask of the gateway, whatever protocol it came by."""
