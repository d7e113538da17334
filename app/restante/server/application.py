"""The ASGI application: sends the busiest routes past FastAPI, and turns failures into problems."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping

from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from restante.auth.access import inbox_of
from restante.domain.errors import Backlogged, Locked, Overloaded, Problem, TimedOut, Unavailable
from restante.gateway.endpoint import open_stream, refuse_stream
from restante.gateway.node import NODE, GatewayNode
from restante.server.arrivals import Arrivals
from restante.server.paths import Paths
from restante.server.refusals import Refusals
from restante.server.repeats import Repeats
from restante.settings import Settings
from restante.web.error_log import REQUEST_ID
from restante.web.handover import SCOPE_KEY
from restante.web.responses import problem_response
from restante.web.services import CALLS, SERVICES, Services, services_of

Handler = Callable[[Request], Awaitable[Response | None]]

STREAM = ("GET", "/v1/stream")
RESULT = ("GET", "/v1/polls/{poll_id}/result")
PROBES = ("/healthz", "/readyz")
# The longest that Chromium keeps the answer to a preflight.
PREFLIGHT_SECONDS = 7200
LOCK_ADVICE = (
    "Another transaction in Postgres holds a lock on a recipient's inbox, or on this session,"
    " poll or idempotency key. One that called restante.close_poll, or another of our functions,"
    " holds its locks until it ends. Repeat the call when it has."
)

MAX_PUT_OFF_BYTES = 16 * 1024
_ack_token = re.compile(
    rb"POST \S*/v1/inbox/ack .*?\n[Aa]uthorization: Bearer ([\w.-]+)", re.DOTALL
).match
_result_path = re.compile(r"/v1/polls/(.*)/result").fullmatch
_is_for_recipients = re.compile(
    r"/v1/(stream|inbox(/.*)?|polls/.*/result|sessions/[^/]+(/state)?)"
).fullmatch


async def answer_failure(request: Request, error: Exception) -> Response:
    # The cause names hosts, which are for the log and not for the caller.
    cause: Exception | None = None
    if isinstance(error, Problem):
        problem = error
    elif isinstance(error, ClientDisconnect):
        problem = Problem(400, "malformed_json", "body: was cut short")
    elif isinstance(error, Overloaded):
        problem, cause = Problem(503, "overloaded", f"{error}; repeat the call."), error
    elif isinstance(error, Unavailable):
        problem, cause = Problem(503, "unavailable", _advice(request, error)), error
    else:
        detail = "The service's log has the cause, under this request_id."
        problem, cause = Problem(500, "internal_error", detail), error
    error_log = services_of(request).error_log
    return problem_response(problem, error_log.record(request, problem.status, problem.code, cause))


def _advice(request: Request, error: Unavailable) -> str:
    if isinstance(error, Locked):
        return LOCK_ADVICE
    failure = f"A temporary failure ({str(error).partition(':')[0]})"
    keyless = request.scope["path"] == "/v1/events" and "idempotency-key" not in request.headers
    if keyless and not isinstance(error, TimedOut):
        return (
            f"{failure}. The event may have been stored, and repeating this call could send it"
            " twice. Send an Idempotency-Key with each publish to make repeating safe."
        )
    return f"{failure}; repeat the call."


async def _describe_stream(request: Request) -> Response:
    """For HEAD: checks the caller as a stream does, and opens none."""
    inbox_of(await services_of(request).access.recipient(request, in_query=True))
    response = Response(None, 200, {"Cache-Control": "no-store, no-transform"}, "text/event-stream")
    del response.headers["content-length"]
    return response


def _headers_only(send: Send) -> Send:
    """Ends the answer with its headers, so that HEAD never waits for a long export."""

    async def send_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            await send(message)
            await send({"type": "http.response.body"})

    return send_headers


def _with_request_id(scope: Scope, send: Send) -> Send:
    """For error answers that are no problem document, such as a library's own."""

    async def send_identified(message: Message) -> None:
        if message.get("status", 0) >= 400:
            headers, request = MutableHeaders(scope=message), Request(scope)
            if REQUEST_ID not in headers:
                error_log = services_of(request).error_log
                headers[REQUEST_ID] = error_log.record(request, message["status"], "refused")
        await send(message)

    return send_identified


class RecipientCors(CORSMiddleware):
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        super().__init__(
            app,
            allow_credentials=True,
            allow_methods=("GET", "HEAD", "POST"),
            allow_headers=("*",),
            expose_headers=("Retry-After",),
            max_age=PREFLIGHT_SECONDS,
        )
        self._settings = settings

    def is_allowed_origin(self, origin: str) -> bool:
        return self._settings.allows_origin(origin)


class Application:
    def __init__(
        self,
        services: Services,
        rest: ASGIApp,
        paths: Paths,
        direct: Mapping[tuple[str, str], Handler],
        node: GatewayNode | None,
    ) -> None:
        self.error_log = services.error_log
        self.arrivals = Arrivals()
        self._services = services
        self._rest = rest
        self._paths = paths
        self._node = node
        self._direct = dict(direct)
        self._direct |= {
            ("HEAD", path): direct[verb, path] for verb, path in direct if verb == "GET"
        }
        if node:
            self._direct[STREAM] = open_stream
            self._direct["HEAD", STREAM[1]] = _describe_stream
        self._prefix = services.settings.path_prefix
        self._under_way = 0
        self._max_requests = services.settings.max_requests
        self._refusals = Refusals(services.settings)
        self.repeats = Repeats(self._refusals, self.error_log)
        self._with_cors = RecipientCors(self._call_fastapi, services.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if handler := self.route(scope):
            await self.serve(handler, Request(scope, receive))
            return
        self._under_way += 1
        send = _with_request_id(
            scope, send if scope["path"] in PROBES else self._paced(scope, send)
        )
        try:
            if self._services.settings.allowed_origins and _is_for_recipients(scope["path"]):
                await self._with_cors(scope, receive, send)
            else:
                await self._call_fastapi(scope, receive, send)
            await scope[SCOPE_KEY].wait_until_sent()
        finally:
            self._end(scope)

    def route(self, scope: Scope) -> Handler | None:
        """Completes the scope, and returns its handler unless the request is for FastAPI."""
        scope["path"] = path = self._paths.own_path(scope["raw_path"])
        scope[SERVICES], scope[NODE], scope[CALLS] = self._services, self._node, []
        if found := _result_path(path):
            path, scope["path_params"] = RESULT[1], {"poll_id": found[1]}
        handler = self._direct.get((scope["method"], path))
        # A page whose preflight is refused sees only a network error, and no Retry-After.
        if (
            handler is None
            and self._is_full()
            and path not in PROBES
            and scope["method"] != "OPTIONS"
        ):
            return _shed
        return handler

    def put_off(self, data: bytes, resume: Callable[[], None]) -> bool:
        """Whether these bytes are an ack that waits for a rush. Parsing them would take from it."""
        rush = self._services.rush
        if not (rush.tenants and len(data) < MAX_PUT_OFF_BYTES and (ack := _ack_token(data))):
            return False
        caller = self._services.access.verifier.recall(ack[1].decode())
        if not (caller and caller.tenant in rush.tenants):
            return False
        rush.put_off(caller.tenant, resume)
        return True

    async def serve(self, handler: Handler, request: Request) -> None:
        scope, arrived_at = request.scope, time.monotonic()
        if self._is_full():
            handler = _shed
        self._under_way += 1
        try:
            try:
                response = await handler(request)
            except Exception as error:
                response = await answer_failure(request, error)
                if isinstance(error, Backlogged):
                    self.repeats.let_stand(request, response, error.seconds)
            if response and response.status_code == 503:
                await self._hold_refusal(scope, arrived_at)
            if response:
                if _is_for_recipients(scope["path"]):
                    response.raw_headers += self._services.cors_headers(
                        request.headers.get("origin")
                    )
                # An answer that is left unread takes memory, so the call lasts until it is sent.
                await scope[SCOPE_KEY].answer(response)
        finally:
            self._end(scope)

    def _is_full(self) -> bool:
        return self._under_way >= self._max_requests

    def _paced(self, scope: Scope, send: Send) -> Send:
        arrived_at = time.monotonic()

        async def send_paced(message: Message) -> None:
            if message.get("status") == 503:
                await self._hold_refusal(scope, arrived_at)
            await send(message)

        return send_paced

    async def _hold_refusal(self, scope: Scope, arrived_at: float) -> None:
        if seconds := self._refusals.delay_for_next(arrived_at):
            self._end(scope)  # Or one tenant's refusals could take every other's places.
            await self._refusals.hold(seconds)

    def _end(self, scope: Scope) -> None:
        if (calls := scope.pop(CALLS, None)) is not None:
            self._under_way -= 1
            for call in calls:
                self._services.shares.give_back(call)

    async def _call_fastapi(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["root_path"] = self._prefix
        scope["path"] = self._prefix + scope["path"]
        if scope["method"] == "HEAD":
            # A copy, because uvicorn reads the method again to leave out the body.
            await self._rest({**scope, "method": "GET"}, receive, _headers_only(send))
        else:
            await self._rest(scope, receive, send)


async def _shed(request: Request) -> None:
    if request.scope[NODE] and (request.method, request.scope["path"]) == STREAM:
        return refuse_stream(request)
    raise Overloaded("Too many requests are under way")
