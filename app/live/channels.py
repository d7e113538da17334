"""One channel per node, and the messages sent on it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import msgspec

from app.domain.errors import Unavailable
from app.domain.events import Event
from app.live.redis import Redis


class Push(msgspec.Struct, tag="push"):
    """One event, for the recipients that a node holds. The lists are columns."""

    event: Event
    recipients: list[str]
    seqs: list[int]
    # The end of the id of the event before each seq.
    previous: list[str | None]


class ReadHint(msgspec.Struct, tag="read"):
    tenant: str
    recipient: str
    unread_count: int


class Probe(msgspec.Struct, tag="probe"):
    """A node sends itself these, so that silence means a broken subscription."""


class Subscribed:
    """Whatever was published before this was lost."""


class Unreadable:
    """A message from another release, or from something else."""


Message = Push | ReadHint | Probe
_decode = msgspec.json.Decoder(Message).decode


async def publish(redis: Redis, node: str, message: Message) -> bool:
    """Whether a subscriber got it."""
    async with redis.deadline():
        reached = await redis.client.publish(redis.name("node", node), msgspec.json.encode(message))
    return bool(reached)


async def listen(
    redis: Redis, node: str, probe_interval: float
) -> AsyncGenerator[Message | Subscribed | Unreadable]:
    """Yields until the subscription breaks or falls silent, then raises Unavailable."""
    subscription = redis.client.pubsub()
    try:
        async with redis.deadline():
            await subscription.subscribe(redis.name("node", node))
        while True:
            async with redis.deadline(wait=probe_interval):
                received = await subscription.get_message(timeout=None)
            if received is None:
                continue
            if received["type"] != "message":
                yield Subscribed()
                continue
            try:
                yield _decode(received["data"])
            except (msgspec.DecodeError, UnicodeDecodeError):
                yield Unreadable()
            # Buffered messages are read without yielding, which would starve everything else.
            await asyncio.sleep(0)
    finally:
        with contextlib.suppress(Unavailable):
            async with redis.deadline():
                await subscription.aclose()
