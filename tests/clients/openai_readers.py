"""The ways to read a turn with openai for Python, and with the clients built on it."""

from tests.clients.matrix import QUESTION


def raw_stream(client, endpoint, extra):
    for event in client.responses.create(model=endpoint, input=QUESTION, stream=True, extra_body=extra):
        if event.type == "response.output_text.delta":
            yield event.delta


def stream_helper(client, endpoint, extra):
    with client.responses.stream(model=endpoint, input=QUESTION, extra_body=extra) as stream:
        yield from (event.delta for event in stream if event.type == "response.output_text.delta")
        assert stream.get_final_response().status == "completed"


def no_stream(client, endpoint, extra):
    yield client.responses.create(model=endpoint, input=QUESTION, extra_body=extra).output_text


def socket(client, endpoint, extra):
    with client.responses.connect() as connection:
        connection.send({"type": "response.create", "model": endpoint, "input": QUESTION, **extra})
        for event in connection:
            if event.type == "response.output_text.delta":
                yield event.delta
            elif event.type == "error":
                raise RuntimeError(event.error.message)
            elif event.type in ("response.failed", "response.incomplete"):
                raise RuntimeError(event.response.longtask["failure"]["message"])
            elif event.type == "response.completed":
                return


def chat_stream(client, endpoint, extra):
    with client.chat.completions.stream(model=endpoint, messages=QUESTION, extra_body=extra) as stream:
        yield from (event.delta for event in stream if event.type == "content.delta")
        assert stream.get_final_completion().choices[0].finish_reason == "stop"


def chat_whole(client, endpoint, extra):
    yield client.chat.completions.create(model=endpoint, messages=QUESTION, extra_body=extra).choices[0].message.content
