"""Gathers a run's frames, each in the name of whoever has the word."""

from typing import Any

from proxy.protocol.wire import jsonio, sse

DELTA = b'%b,"delta":%b}\n\n'


class Writer:
    def __init__(self) -> None:
        self.sub_agent: str | None = None
        self._frames: list[bytes] = []

    def add(self, kind: str, **fields: Any) -> None:
        self.of_run(kind, **fields, **self.speaker)

    def of_run(self, kind: str, **fields: Any) -> None:
        """An event that names no sub-agent."""
        self._frames.append(sse.frame(jsonio.dumps({"type": kind, **fields})))

    @property
    def speaker(self) -> dict[str, str]:
        return {"subagentRunId": self.sub_agent} if self.sub_agent else {}

    def start_of_deltas(self, kind: str, message_id: str) -> bytes:
        return b"data: " + jsonio.dumps({"type": kind, "messageId": message_id, **self.speaker})[:-1]

    def delta(self, start: bytes, text: str) -> None:
        self._frames.append(DELTA % (start, jsonio.dumps(text)))

    def take(self) -> bytes:
        data = b"".join(self._frames)
        self._frames.clear()
        return data
