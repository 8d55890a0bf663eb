"""The protocols that clients speak. Each parses requests and encodes a turn, does no I/O, and has no rule."""

from proxy.fronts import ag_ui, chat, mcp, responses

ENDPOINTS = [
    *responses.ENDPOINTS,
    *chat.ENDPOINTS,
    *mcp.ENDPOINTS,
    *ag_ui.ENDPOINTS,
]
