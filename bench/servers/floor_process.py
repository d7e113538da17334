"""The least that a Python server can do: bare sockets, no checks, events in a list.

GET /RECIPIENT/CURSOR   opens a stream
POST /                  publishes; the body is the recipients, a newline and the data
"""

import asyncio
import gc
import sys
from collections import defaultdict
from typing import cast

import uvloop

GREETING = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: hi\n\n"
ACCEPTED = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"

frames: list[bytes] = []
inboxes: defaultdict[bytes, list[int]] = defaultdict(list)
streams: dict[bytes, asyncio.Transport] = {}


class Connection(asyncio.Protocol):
    __slots__ = ("buffer", "recipient", "transport")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.buffer = self.recipient = b""

    def connection_lost(self, error: Exception | None) -> None:
        if streams.get(self.recipient) is self.transport:
            del streams[self.recipient]

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, complete, body = self.buffer.partition(b"\r\n\r\n")
        if complete and head.startswith(b"GET"):
            self.buffer = b""
            _, self.recipient, cursor = head.split(b" ", 2)[1].split(b"/")
            streams[self.recipient] = self.transport
            after = int(cursor or -1)
            missed = [frames[number] for number in inboxes[self.recipient] if number > after]
            self.transport.write(GREETING + b"".join(missed))
        elif complete and len(body) == int(head.rpartition(b" ")[2]):
            self.buffer = b""
            publish(*body.split(b"\n"))
            self.transport.write(ACCEPTED)


def publish(recipients: bytes, data: bytes) -> None:
    number = len(frames)
    frames.append(frame := b"id: %d\ndata: %b\n\n" % (number, data))
    for recipient in recipients.split(b","):
        inboxes[recipient].append(number)
        if transport := streams.get(recipient):
            transport.write(frame)


async def serve(port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", port, backlog=65535)
    await server.serve_forever()


if __name__ == "__main__":
    gc.disable()
    uvloop.run(serve(int(sys.argv[1])))
