"""Turns and events to fill a store with."""

import json
from dataclasses import replace

from proxy.protocol.model.items import Entry
from proxy.runtime.log.turn_log import chunk_of, numbered
from proxy.store.conversations import Conversation
from proxy.store.database import Batch, Chunk
from proxy.store.turns import Write
from proxy.turn.model.record import Request, Turn
from proxy.turn.rules import holder_choice

REQUEST = Request("supervisor", "/v1/responses", {})


def new_turn(turn_id, **fields):
    usual = {"owner": "ada", "request": REQUEST, "created_at": 1.0, "since": 1.0, "holder": "a", "next_sequence": 1}
    return Turn(turn_id, **usual | fields)


def chunk(first, last, padding=""):
    frames = (f"data: {json.dumps({'sequence_number': n, 'padding': padding})}\n\n" for n in range(first, last + 1))
    return Chunk(first, last, "".join(frames).encode())


def entry(item_id, text="text"):
    item = {"type": "message", "id": item_id, "content": text}
    return Entry("output", item, item)


def batch(turn_id, first, last, *entries, epoch=1, position=0):
    return Batch(turn_id, epoch, chunk(first, last), None, position, entries, only_deltas=not entries)


def frames_of(*events, first=1):
    return chunk_of(numbered(events, first), first)


async def frames(store, turn_id):
    found, cursor = b"", 0
    while (page := await store.events.read(turn_id, cursor)).frames:
        found, cursor = found + page.frames, page.cursor
    return found


async def count(store, source):
    return (await store.database.fetch(f"SELECT count(*) FROM {source}"))[0][0]


async def add(store, turn_id, *entries, **fields):
    """A running turn that instance "a" holds, with event 0."""
    return await store.turns.create(Write(new_turn(turn_id, entry_count=len(entries), **fields), chunk(0, 0), entries))


async def add_conversation(store, conversation_id, *entries, owner="ada"):
    await store.conversations.create(Conversation(conversation_id, owner, 1.0, 1.0, 0, {}), entries)


async def update(store, turn_id, **fields):
    return await store.turns.change(turn_id, lambda turn: Write(replace(turn, **fields)))


async def end(store, turn_id, at=2.0, **fields):
    return await update(store, turn_id, state="completed", holder=None, since=at, **fields)


async def take(store, turn_id, instance="b"):
    return await store.turns.change(turn_id, lambda turn: Write(holder_choice.taken(turn, instance)))


async def numbers(store, turn_id, cursor=-1):
    """The sequence numbers that a reader gets."""
    found = []
    while (page := await store.events.read(turn_id, cursor)).frames:
        found += [json.loads(line[6:])["sequence_number"] for line in page.frames.splitlines() if line]
        cursor = page.cursor
    return found


async def existing(store, *turn_ids):
    return [each for each in turn_ids if await store.turns.get(each)]
