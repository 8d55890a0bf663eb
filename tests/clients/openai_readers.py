"""The three ways to read a turn with openai for Python, and with the clients built on it."""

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
