"""Saves each task's answer in answers/, and answers approvals: python receiver.py [PORT]

Set OPENAI_BASE_URL and OPENAI_API_KEY as for start_tasks.py, and OPENAI_WEBHOOK_SECRET as for the proxy.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import openai

TRUSTED_TOOLS = {"publish_table"}
ANSWERS = Path("answers")
MAX_BODY = 2**17

client = openai.OpenAI()


def act_on(data):
    """A hook may come twice or late, so this goes by how the turn stands now."""
    # Asking also hands the proxy this token, which is all that a turn waiting for a credential needs.
    response = client.responses.retrieve(data["id"])
    if response.status != "in_progress":
        name = quote(str((data["metadata"] or {}).get("task", response.id)), safe="")
        (ANSWERS / f"{name}.txt").write_text(f"{response.status}\n{response.output_text}\n", encoding="utf-8")
        print(name, response.status, flush=True)
        return
    for request in response.longtask["pending"]:
        if request["kind"] == "approval" and request["answer"] is None:
            answer = {"id": request["id"], "approve": request["item"]["name"] in TRUSTED_TOOLS}
            client.post(f"/responses/{response.id}/answers", body=answer, cast_to=object)


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        try:
            body = self.rfile.read(min(abs(int(self.headers.get("Content-Length", 0))), MAX_BODY))
            client.webhooks.verify_signature(body, dict(self.headers))
        except ValueError:
            return self.answer(400)
        try:
            act_on(json.loads(body)["data"])
        except openai.NotFoundError:
            pass  # Somebody else's turn.
        except openai.APIError as error:
            print(error, file=sys.stderr)
            return self.answer(503)  # The proxy sends the hook again.
        return self.answer(204)

    def answer(self, status):
        self.send_response_only(status)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 64


ANSWERS.mkdir(exist_ok=True)
server = Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9000), Handler)
print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
