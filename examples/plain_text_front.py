"""A whole front: `POST /ask` takes a question as plain text, and streams the answer as plain text."""

from proxy.fronts.interface import Asked, Encoder, Endpoint
from proxy.fronts.responses.request import ask_of
from proxy.turn.views.prose import Prose


class PlainText(Encoder):
    ending = b""

    def __init__(self, turn):
        super().__init__(turn)
        self.prose = Prose()

    def encode(self, events):
        return "".join(piece.text for event in events for piece in self.prose.add(event)).encode()

    def interruption(self, error):
        return error.message.encode()


def parse(call):
    ask = ask_of(call.settings.routes[0], "/responses", {"input": call.body.decode()}, call.headers)
    return Asked(ask, streams=True, encoder=PlainText)


ENDPOINTS = [Endpoint("POST", "/ask", parse, "Ask in plain text", "Response")]
