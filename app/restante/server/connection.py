"""What ASGI cannot do with a connection: bound a slow request, serve a quick one, hand it over."""

import asyncio
import sys
import time
from functools import partial
from typing import Any, cast

import httptools
from starlette.responses import PlainTextResponse, Response
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)
from uvicorn.server import ServerState

from restante.server.application import Application
from restante.server.repeats import Standing
from restante.server.whole_request import WholeRequestParser
from restante.web.error_log import REQUEST_ID
from restante.web.handover import SCOPE_KEY

MAX_HEAD_BYTES = 128 * 1024
_CLOSE = (b"connection", b"close")
_parse_whole = WholeRequestParser().parse


def _encode(response: Response, state: ServerState, keep_alive: bool, with_body: bool) -> bytes:
    headers = state.default_headers + response.raw_headers
    if not keep_alive and _CLOSE not in headers:
        headers.append(_CLOSE)
    head = b"\r\n".join(map(b": ".join, headers))
    body = bytes(response.body) if with_body else b""
    return b"%b%b\r\n\r\n%b" % (STATUS_LINE[response.status_code], head, body)


class Connection(asyncio.Protocol):
    """Serves whole requests for the busiest routes, and lends the socket to uvicorn for any other.

    uvicorn's own work for a connection and a request costs as much as all the rest of such a route.
    """

    __slots__ = (
        "_application",
        "_busy",
        "_flow",
        "_keep_alive",
        "_loop",
        "_options",
        "_pipelined",
        "_state",
        "_task",
        "idle_since",
        "transport",
        "waiting_since",
    )

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._application: Application = options["config"].app
        self._state: ServerState = options["server_state"]
        self._task: asyncio.Task[None] | None = None
        self._busy = False
        self._flow: FlowControl | None = None
        self._pipelined = b""
        self._keep_alive = True
        # Since when it has owed us its first request, and since when it has been between two.
        self.waiting_since: float | None = time.monotonic()
        self.idle_since: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._state.connections.add(cast(Any, self))

    def connection_lost(self, exc: Exception | None) -> None:
        self._state.connections.discard(cast(Any, self))
        self.resume_writing()

    def pause_writing(self) -> None:
        self._flow = FlowControl(self.transport)
        self._flow.pause_writing()

    def resume_writing(self) -> None:
        if self._flow:
            self._flow.resume_writing()
            self._flow = None

    def shutdown(self) -> None:
        self._keep_alive = False
        if not self._busy:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        if self._busy:
            self._pipelined += data
            self.transport.pause_reading()
            return
        is_first, begin = self.waiting_since is not None, partial(self._begin, data)
        self._busy, self.waiting_since, self.idle_since = True, None, None
        if self._application.put_off(data, begin):
            return
        if is_first:
            self._application.arrivals.add(begin)
        else:
            # After the turn's other reads, each of which leaves the processor's caches cold.
            self._loop.call_soon(begin)

    def _begin(self, data: bytes) -> None:
        if self.transport.is_closing():
            return
        if (request := _parse_whole(data)) is not None:
            application = self._application
            # Only `answer` waits for a client that has stopped reading.
            if request.keep_alive and not self._flow and (old := application.repeats.find(request)):
                application.repeats.add(partial(self._repeat, old))
                return
            if handler := application.route(request.scope):
                request.scope[SCOPE_KEY] = self
                self._keep_alive &= request.keep_alive
                self._task = self._loop.create_task(application.serve(handler, request))
                return
        self.hand_over(lent := AsgiConnection(**self._options))
        lent.data_received(data + self._pipelined)
        if not self._keep_alive:
            lent.shutdown()  # It came while this request waited, and is not announced again.

    async def answer(self, response: Response) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        keep_alive = self._keep_alive and _CLOSE not in response.raw_headers
        transport.write(_encode(response, self._state, keep_alive, True))
        if not keep_alive:
            transport.close()
        if self._flow:
            await self._flow.drain()
        self._await_next()

    def _repeat(self, refusal: Standing) -> None:
        if self.transport.is_closing():
            return
        if self._keep_alive:
            refusal.encoded = refusal.encoded or _encode(refusal.response, self._state, True, True)
            self.transport.write(refusal.encoded)
        else:
            self.transport.write(_encode(refusal.response, self._state, False, True))
        self._await_next()

    def _await_next(self) -> None:
        transport = self.transport
        self._busy, self._task, self.idle_since = False, None, time.monotonic()
        if not self._keep_alive:
            transport.close()
        elif self._pipelined and not transport.is_closing():
            data, self._pipelined = self._pipelined, b""
            transport.resume_reading()
            self.data_received(data)

    def hand_over(self, protocol: asyncio.Protocol) -> None:
        """Give the socket to `protocol`, as an upgrade would."""
        self._state.connections.discard(cast(Any, self))
        self._task = None
        if self._pipelined:
            self.transport.resume_reading()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        if self._flow:
            protocol.pause_writing()  # The transport says so only once.


class AsgiConnection(HttpToolsProtocol):
    """uvicorn's, for as long as a request needs it."""

    # uvicorn has a timer of its own for that.
    idle_since = None
    # Since when it has owed us a whole request; None while it owes nothing.
    waiting_since: float | None = None
    # None once a request's headers are in.
    _head_bytes: int | None = 0
    _upgrade_at: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.waiting_since = time.monotonic()

    def data_received(self, data: bytes) -> None:
        # Any bytes stop uvicorn's idle timer, even those that begin no request.
        if self.waiting_since is None:
            self.waiting_since = time.monotonic()
        super().data_received(data)
        if self._upgrade_at is not None:
            self._decline_upgrade(data[self._upgrade_at :])
        # The parser keeps headers of any size. The first read may be the end of a long body.
        if self._head_bytes is not None and self.waiting_since is not None:
            self._head_bytes += len(data) if self._head_bytes else 1
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")

    def send_400_response(self, msg: str) -> None:
        application = cast(Application, self.config.app)
        request_id = application.error_log.record(None, 400, "malformed_request")
        response = PlainTextResponse(msg, 400, {REQUEST_ID: request_id})
        self.transport.write(_encode(response, self.server_state, False, True))
        self.transport.close()

    def on_message_begin(self) -> None:
        # It may begin in the read that ended the request before it.
        self.waiting_since = self.waiting_since or time.monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        scope: Any = self.scope
        scope[SCOPE_KEY] = self
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        # `self.cycle` is the last request read, which may be pipelined behind this one.
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        return self._get_upgrade() is not None

    def handle_websocket_upgrade(self) -> None:
        """Called while the parser's exception, which says where it stopped, is being handled."""
        stopped: Any = sys.exception()
        self._upgrade_at = stopped.args[0]

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer h2c, at which the parser drops the body."""
        self._upgrade_at = None
        start = b"%b %b HTTP/1.1\r\n" % (self.scope["method"].encode(), self.url)
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"".join([start, *headers, b"\r\n", rest]))

    def on_message_complete(self) -> None:
        self.waiting_since = None
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        between_requests = self.waiting_since is None and self.cycle.response_complete
        if between_requests and not (self.flow.write_paused or self.transport.is_closing()):
            self._unset_keepalive_if_required()
            quick = Connection(
                config=self.config, server_state=self.server_state, app_state={}, _loop=self.loop
            )
            quick.waiting_since, quick.idle_since = None, time.monotonic()
            self.hand_over(quick)

    async def answer(self, response: Response) -> None:
        """Send a whole answer in one write. Through ASGI it takes two, and so two packets."""
        await self.wait_until_sent()
        cycle = self._answering
        if cycle.disconnected or self.transport.is_closing():
            cycle.disconnected = True
            return
        keep_alive = cycle.keep_alive and _CLOSE not in response.raw_headers
        with_body = cycle.scope["method"] != "HEAD"
        self.transport.write(_encode(response, self.server_state, keep_alive, with_body))
        cycle.response_started = cycle.response_complete = True
        if not keep_alive:
            self.transport.close()
        cycle.on_response()
        await self.wait_until_sent()

    async def wait_until_sent(self) -> None:
        """Until the socket has taken all but a little of what was written, or is lost."""
        if self.flow.write_paused:
            await self.flow.drain()

    def hand_over(self, protocol: asyncio.Protocol) -> None:
        """Give the socket to `protocol`, as an upgrade would, and let uvicorn's state be freed."""
        self._answering.disconnected = True
        self.connections.discard(self)
        self.flow.resume_reading()
        self.transport.set_protocol(protocol)
        # Each of these refers back to us, and would wait for the cycle collector.
        self.parser = self.scope = self.cycle = self._answering = None  # type: ignore[assignment]
        protocol.connection_made(self.transport)
