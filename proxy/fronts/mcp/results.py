"""A turn as a tool's result: bounded, and with what to do next."""

from typing import NamedTuple, Self

from proxy.fronts.interface import Call
from proxy.fronts.mcp.tools import WAIT
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json

# In characters. A result has the answer twice, and clients cut off or refuse one of some 25,000 tokens.
LONGEST_ANSWER = 24_000
_LONGEST_QUOTE = 500
_MOST_PENDING = 10


class Places(NamedTuple):
    """Where the caller finds more of a turn."""

    base: str
    has_playground: bool

    @classmethod
    def of(cls, call: Call) -> Self:
        def forwarded(name: str) -> str:
            return call.headers.get(f"X-Forwarded-{name}", "").partition(",")[0].strip()

        host = forwarded("Host") or call.headers.get("Host", "localhost")
        base = f"{forwarded('Proto') or 'http'}://{host}{forwarded('Prefix').rstrip('/')}"
        return cls(base, call.settings.server.playground)

    def to_read(self, turn_id: str) -> str:
        api = f"GET {self.base}/v1/responses/{turn_id}"
        return f"{self._page(turn_id)} or by {api}" if self.has_playground else api

    def to_answer(self, turn_id: str) -> str:
        return self._page(turn_id) if self.has_playground else f"POST {self.base}/v1/responses/{turn_id}/answers"

    def _page(self, turn_id: str) -> str:
        return f"{self.base}/playground/#{turn_id}"


def clipped(text: str, longest: int = _LONGEST_QUOTE) -> str:
    """Also without lone surrogates, for which a client would refuse the whole message."""
    return text[:longest].encode(errors="replace").decode() + ("…" if len(text) > longest else "")


def open_requests(status: Json) -> list[Json]:
    """What a person has yet to answer. `status` is a Response's `longtask`, or the news of a wait."""
    return [each for each in status["pending"] if each["answer"] is None] if status["waiting_for"] == "answers" else []


def refusal(text: str) -> Json:
    return {"content": [{"type": "text", "text": clipped(text)}], "isError": True}


def result_of(response: Json, places: Places, elicits: bool) -> Json:
    status = response["longtask"]
    answer = status["answer"] and clipped(status["answer"], LONGEST_ANSWER)
    failure = status["failure"] and status["failure"] | {"detail": clipped(status["failure"]["detail"])}
    advice = " ".join(_advice(response, places, elicits))
    structured = {
        "id": response["id"],
        "state": status["state"],
        "answer": answer,
        "failure": failure,
        "pending": [_brief(each) for each in open_requests(status)[:_MOST_PENDING]],
        # Some clients show a model only this object.
        "next": advice,
    }
    content = [{"type": "text", "text": text} for text in (answer, advice) if text]
    return {"content": content, "structuredContent": structured, "isError": failure is not None}


def _brief(request: Json) -> Json:
    item = {key: clipped(string_at(request["item"], key)) for key in ("type", "name", "arguments")}
    return request | {"item": item}


def _advice(response: Json, places: Places, elicits: bool) -> list[str]:
    turn_id = response["id"]
    status = response["longtask"]
    wait = f'{WAIT} with id "{turn_id}"'
    if requests := open_requests(status):
        names = clipped(", ".join(string_at(each["item"], "name") for each in requests))
        return [
            f"The task waits for a person to approve or answer: {names}. You cannot do that for them.",
            f"Tell the user to decide at {places.to_answer(turn_id)} and then call {wait}.",
            *(["That call also asks them here."] if elicits else []),
        ]
    if status["ended_at"] is None:
        return [f"The task is still running, and has no answer yet. Call {wait}. Do not start it again."]

    again = f'call {response["model"]} with previous_response_id "{turn_id}"'
    if failure := status["failure"]:
        said = [f"The task ended without an answer. {failure['message']} ({clipped(failure['detail'])})"]
        if failure["action"] in ("continue", "resend") and status["state"] != "cancelled":
            said.append(f"To go on from its work so far, {again}.")
        said.append(f"Its work is at {places.to_read(turn_id)}")
    elif not status["answer"]:
        said = [f"The task completed with no text. To follow up, {again}. Its work is at {places.to_read(turn_id)}"]
    else:
        said = [f"To follow up, {again}."]
        if (length := len(status["answer"])) > LONGEST_ANSWER:
            cut = f"This is only the first {LONGEST_ANSWER:,} of the answer's {length:,} characters."
            said.append(f"{cut} The whole is at {places.to_read(turn_id)}")
    if unread := [each["text"] for each in status["steering"] if each["state"] == "returned"]:
        said.insert(0, f'The agent never read this steer: "{clipped(" ".join(unread))}".')
    return said
