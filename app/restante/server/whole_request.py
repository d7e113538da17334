"""A request that arrived whole in one read, as nearly all of a crowd's do.

It is parsed in one go, with no Python call for each header and none of ASGI's machinery.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, cast

import httptools
from starlette.requests import Request

from restante.web.handover import WHOLE_BODY

MAX_BYTES = 16 * 1024
_STARTS = (b"GET /", b"POST /")
# What these ask for is left to uvicorn.
_UNUSUAL = frozenset(("expect", "transfer-encoding", "upgrade"))


class _UniqueHeaders(Mapping[str, str]):
    """Stands in for Starlette's, where no name occurs twice and so a look-up need not search."""

    def __init__(self, fields: dict[bytes, bytes], spellings: dict[str, bytes]) -> None:
        self._fields = fields
        self._spellings = spellings

    def get(self, key: str, default: Any = None) -> Any:
        name = self._spellings.get(key.lower())
        return self._fields[name].rstrip(b" \t").decode("latin-1") if name else default

    def getlist(self, key: str) -> list[str]:
        return [] if (value := self.get(key)) is None else [value]

    def __getitem__(self, key: str) -> str:
        if (value := self.get(key)) is None:
            raise KeyError(key)
        return str(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._spellings)

    def __len__(self) -> int:
        return len(self._spellings)


# A crowd's browsers send the same few lists of names.
@lru_cache(maxsize=64)
def _spellings_of(names: tuple[bytes, ...]) -> dict[str, bytes] | None:
    spellings = {name.decode("latin-1").lower(): name for name in names}
    return spellings if _UNUSUAL.isdisjoint(spellings) else None


class WholeRequest(Request):
    headers: Any = None
    keep_alive: bool


class WholeRequestParser:
    """One serves all connections, since it keeps nothing between reads."""

    def __init__(self) -> None:
        self._fields: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        self._endings: list[bool] = []
        # The parser's callbacks.
        self.on_header = self._fields.__setitem__
        self.on_url = self.on_body = self._parts.append
        self._parser = httptools.HttpRequestParser(cast(Any, self))

    def on_message_complete(self) -> None:
        self._endings.append(self._parser.should_keep_alive())

    def parse(self, data: bytes) -> WholeRequest | None:
        """None for anything but exactly one plain request."""
        if len(data) > MAX_BYTES or not data.startswith(_STARTS):
            return None
        try:
            self._parser.feed_data(data)
            request = self._assemble(data) if len(self._endings) == 1 else None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            request = None
        if request is None or not request.keep_alive:
            self._parser = httptools.HttpRequestParser(cast(Any, self))
        self._fields.clear()
        self._parts.clear()
        self._endings.clear()
        return request

    def _assemble(self, data: bytes) -> WholeRequest | None:
        target, body = self._parts[0], b"".join(self._parts[1:])
        spellings = _spellings_of(tuple(self._fields))
        head_size = data.find(b"\r\n\r\n")
        if (
            spellings is None
            # More bytes than the request has, or more lines than names.
            or head_size + 4 + len(body) != len(data)
            or data.count(b"\n", 0, head_size) != len(spellings)
            or not target.isascii()
            or b"#" in target
        ):
            return None
        path, _, query = target.partition(b"?")
        version = self._parser.get_http_version()
        scope = {
            "type": "http",
            "http_version": version,
            "method": "GET" if data.startswith(b"G") else "POST",
            "raw_path": path,
            "query_string": query,
            WHOLE_BODY: body,
        }
        request = WholeRequest(scope)
        request.headers = _UniqueHeaders(self._fields.copy(), spellings)
        request.keep_alive = self._endings[0] and version == "1.1"
        return request
