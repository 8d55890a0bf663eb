"""WebSocket mode. `client_events`, `server_events`, `steers` and `translation` only translate; the rest does I/O."""
