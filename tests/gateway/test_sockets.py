"""A stream on a real socket whose reader is slow: only what the socket took earns a receipt."""

import asyncio
import socket

import uvloop

from restante.domain.cursors import ACKNOWLEDGED, Inbox
from restante.gateway.stream import Stream, write_each
from tests.harness import async_wait_for

FRAME = b"x" * 10_000


class Holder:
    def __init__(self):
        self.receipts = []

    def flushed(self, stream, receipts):
        self.receipts += receipts

    def lost(self, stream):
        pass


async def connected(unsent=b""):
    """A stream that has taken over a connection, its holder, and the client's socket."""
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
    transport.write(unsent)
    holder = Holder()
    stream = Stream(
        holder, Inbox("t", "ana"), "", ACKNOWLEDGED, expires_at=0, response_head=b"", chunked=False
    )
    transport.set_protocol(stream)
    stream.connection_made(transport)
    return stream, holder, theirs


def fill(stream):
    """How many frames the socket takes whole. The receipt of the next is held."""
    taken = next(count for count in range(10_000) if not stream.write(FRAME, 0))
    stream.hold(["last"])
    return taken


def test_a_held_receipt_is_given_once_the_client_has_read():
    async def run():
        stream, holder, client = await connected()
        fill(stream)
        assert (stream.paused, holder.receipts) == (True, [])
        await asyncio.get_running_loop().sock_recv(client, 10_000_000)
        await async_wait_for(lambda: holder.receipts == ["last"])
        assert not stream.paused
        stream.end(b"")
        client.close()

    uvloop.run(run())


def test_a_client_that_is_aborted_has_every_frame_that_was_called_taken_and_no_more():
    async def run():
        stream, holder, client = await connected()
        taken = fill(stream)
        stream.end(b"bye")
        received = b""
        while part := await asyncio.get_running_loop().sock_recv(client, 1_000_000):
            received += part
        assert (len(received) // len(FRAME), holder.receipts) == (taken, [])
        client.close()

    uvloop.run(run())


def test_a_stream_behind_an_unsent_answer_starts_paused():
    async def run():
        stream, _, client = await connected(unsent=FRAME * 1000)
        assert stream.paused
        assert not stream.write(FRAME, 0)
        stream.end(b"")
        client.close()

    uvloop.run(run())


def test_of_frames_written_together_only_those_of_a_full_or_closed_socket_are_unsent():
    async def run():
        streams, _, clients = zip(*[await connected() for _ in range(4)], strict=True)
        first, full, closed, last = streams
        closed.end(b"")
        writes = {first: b"one", full: FRAME * 1000, closed: b"none", last: b"two"}
        assert write_each(writes, 0) == [full, closed]
        assert [clients[index].recv(100) for index in (0, 3)] == [b"one", b"two"]
        for stream, client in zip(streams, clients, strict=True):
            stream.end(b"")
            client.close()

    uvloop.run(run())
