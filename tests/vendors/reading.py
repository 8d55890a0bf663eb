"""Reads a vendor's event stream, with none of the proxy's code."""

import json


async def next_event(response):
    """The next event, with its `id:` line as `cursor`. None at the end."""
    frame = (await response.content.readuntil(b"\n\n")).decode()
    fields = dict(line.split(": ", 1) for line in frame.splitlines() if line)
    if not fields:
        return None
    if fields["data"] == "[DONE]":
        return {"type": "[DONE]"}
    return json.loads(fields["data"]) | ({"cursor": int(fields["id"])} if "id" in fields else {})


async def rest(response):
    events = []
    while event := await next_event(response):
        events.append(event)
    return events


def types(events):
    return [event["type"] for event in events]
