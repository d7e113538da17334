"""What ASGI cannot do with a connection: bound a slow request, and hand over the socket."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MAX_HEAD_BYTES = 128 * 1024
SCOPE_KEY = "restante.connection"


class Connection(HttpToolsProtocol):
    # Since when it has owed us a whole request; None while it owes nothing.
    waiting_since: float | None = None
    # None once a request's headers are in.
    _head_bytes: int | None = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.waiting_since = time.monotonic()

    def data_received(self, data: bytes) -> None:
        # Any bytes stop uvicorn's idle timer, even those that begin no request.
        if self.waiting_since is None:
            self.waiting_since = time.monotonic()
        super().data_received(data)
        # The parser keeps headers of any size. The first read may be the end of a long body.
        if self._head_bytes is not None and self.waiting_since is not None:
            self._head_bytes += len(data) if self._head_bytes else 1
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        scope: Any = self.scope
        scope[SCOPE_KEY] = self
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        # `self.cycle` is the last request read, which may be pipelined behind this one.
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def on_message_complete(self) -> None:
        self.waiting_since = None
        self._head_bytes = 0
        super().on_message_complete()

    def hand_over(self, protocol: asyncio.Protocol) -> None:
        """Give the socket to `protocol`, as an upgrade would, and let uvicorn's state be freed."""
        self._answering.disconnected = True
        self.connections.discard(self)
        self.flow.resume_reading()
        self.transport.set_protocol(protocol)
        # Each of these refers back to us, and would wait for the cycle collector.
        self.parser = self.scope = self.cycle = self._answering = None  # type: ignore[assignment]
        protocol.connection_made(self.transport)
