"""A small agent on MLflow's agent server: it counts to three, with one tool call and one request for each number."""

import socket

import mlflow
import uvicorn
from mlflow.genai.agent_server import AgentServer, stream
from mlflow.types.responses import (
    create_function_call_item,
    create_function_call_output_item,
    create_text_delta,
    create_text_output_item,
)


def done(item):
    return {"type": "response.output_item.done", "item": item}


@stream()
async def count(request):
    body = request if isinstance(request, dict) else request.model_dump()
    history = body["input"]
    counted = [item["output"] for item in history if item.get("type") == "function_call_output"]
    if counted and history[-1].get("continue_request_id") != f"pause_{len(counted)}":
        raise ValueError("the history does not end with the reply to the last checkpoint")
    number = len(counted) + 1
    yield done(create_function_call_item("fc", "call", "add_one", "{}"))
    if body.get("custom_inputs") == {"fail_at": number}:
        raise RuntimeError(f"cannot count to {number}")
    yield done(create_function_call_output_item("call", str(number)))
    if number < 3 and isinstance(request, dict) and request["databricks_options"]["long_task"]:
        yield done({"type": "task_continue_request", "id": f"pause_{number}", "step": number})
        return
    words = ["Counted", *(f" {each}" for each in [*counted, number])]
    for word in words:
        yield create_text_delta(word, "answer")
    yield done(create_text_output_item("".join(words), "answer"))


if __name__ == "__main__":
    mlflow.tracing.disable()
    # As a ResponsesAgent the server validates every item, and it knows no checkpoints.
    app = AgentServer().app
    app.mount("/validated", AgentServer("ResponsesAgent").app)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
