"""WebSocket mode of the Responses API. `web/websocket` carries its frames."""
