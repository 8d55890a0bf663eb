"""What to do instead of a call that clients commonly make, and that the proxy does not serve."""

import re

from proxy.turn.model.errors import RequestError

# By the start of the path, less its prefix. The first that matches wins.
_INSTEAD = {
    r"(.*/)?v1/.*(responses|completions|models)|(responses|chat/completions|invocations)/(responses|chat|models)": (
        "The client adds the call's own path, so end its base URL at /v1."
    ),
    r"files|uploads": (
        "The proxy keeps no files. Put the file in the message, as an `input_file` with `file_data` or `file_url`. "
        "A `file_id` from the agent's own server is passed on too."
    ),
    r"batches": "Start each request with POST /v1/responses and `background: true`, then poll it or take a webhook.",
    r"assistants|threads": "Keep a thread with POST /v1/conversations, and give its id to POST /v1/responses.",
    r"chat/completions": (
        "A completion is started with POST. Read, list and delete it under /v1/responses, which knows it by its id."
    ),
    r"models": "The models are the proxy's routes. GET /v1/models lists them, and its configuration changes them.",
    r"completions|messages|api/(chat|generate|tags|version)": (
        "Ask the agent with POST /v1/responses or POST /v1/chat/completions."
    ),
    r"realtime": "To talk over a WebSocket, open one at /v1/responses.",
    r"embeddings|moderations|audio|images|videos": (
        "The proxy runs only agents. Call the model's own server, or use a base URL that is relayed to it, "
        "such as /serving-endpoints for a workspace."
    ),
    r"vector_stores|containers|skills|fine_tuning|evals": "Call the agent's own server for this.",
}
_PREFIX = re.compile("/((api/)?v1/)?")


def not_served(path: str) -> RequestError:
    call = _PREFIX.sub("", path, count=1)
    # No call is named by more than its start, and a long path must not be slow to match.
    advice = next((said for start, said in _INSTEAD.items() if re.match(f"({start})(/|$)", call[:200])), None)
    instead = advice or "/openapi.json lists what is."
    return RequestError("not_found", f"Nothing is served at this method and path. {instead}")
