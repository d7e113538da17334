"""A publisher who floods its queue gets the same refusal again, at a third of the usual cost.

Such a request is parsed and nothing more: it gets no task, no token check and no new answer.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from restante.auth.access import TENANT_HEADER
from restante.server.refusals import Refusals
from restante.web.error_log import REQUEST_ID, ErrorLog

SHARE_OF_A_REFUSAL = 1 / 3
GATHER_SECONDS = 0.02


@dataclass(slots=True)
class Standing:
    response: Response
    request_id: str
    # As it goes to a connection that stays open.
    encoded: bytes = b""


def _caller_of(request: Request) -> tuple[object, ...]:
    scope, header = request.scope, request.headers.get
    return scope["method"], scope["raw_path"], header("authorization"), header(TENANT_HEADER)


class Repeats:
    def __init__(self, refusals: Refusals, error_log: ErrorLog) -> None:
        self._refusals = refusals
        self._log = error_log
        self._standing: dict[tuple[object, ...], Standing] = {}
        self._gathered: list[Callable[[], None]] = []

    def let_stand(self, request: Request, response: Response, seconds: float) -> None:
        """Only in a flood, whose refusals share their request id in any case."""
        request_id, caller = response.headers[REQUEST_ID], _caller_of(request)
        earlier = self._standing.get(caller)
        if (earlier and earlier.request_id == request_id) or not self._log.is_shared(request_id):
            return
        self._standing[caller] = standing = Standing(response, request_id)
        asyncio.get_running_loop().call_later(seconds, self._end, caller, standing)

    def find(self, request: Request) -> Standing | None:
        """The log counts the request as refused, so what is found must be sent."""
        standing = self._standing and self._standing.get(_caller_of(request))
        return standing if standing and self._log.share(standing.request_id) else None

    def add(self, send: Callable[[], None]) -> None:
        """They are sent in runs, since each write alone would wake its reader."""
        if not self._gathered:
            asyncio.get_running_loop().call_later(GATHER_SECONDS, self._send, time.monotonic())
        self._gathered.append(send)

    def _end(self, caller: tuple[object, ...], standing: Standing) -> None:
        if self._standing.get(caller) is standing:
            del self._standing[caller]

    def _send(self, began_at: float) -> None:
        gathered, self._gathered = self._gathered, []
        for send in gathered:
            if seconds := self._refusals.delay_for_next(began_at, SHARE_OF_A_REFUSAL):
                self._refusals.send_later(seconds, send)
            else:
                send()
