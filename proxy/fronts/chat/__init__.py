"""Chat Completions."""

from proxy.fronts.chat.endpoints import ENDPOINTS

__all__ = ["ENDPOINTS"]
