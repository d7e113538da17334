"""The connections to one Redis server."""

from collections.abc import Sequence
from typing import Any

import hiredis
from redis import ReadOnlyError, ResponseError
from redis.asyncio import (
    BlockingConnectionPool,
    Connection,
    Redis,
    SSLConnection,
    UnixDomainSocketConnection,
)

from restante.live.url import Address

Command = Sequence[str | bytes | int]

MAX_CONNECTIONS = 64


class Pool(BlockingConnectionPool):
    """redis-py's pool, which here drops every idle connection after a failure.

    Left alone it keeps them, and each that was silenced fails one more call with a time-out.
    """

    def __init__(self, address: Address, login: dict[str, Any], tls: dict[str, Any] | None) -> None:
        where: dict[str, Any] = address._asdict()
        if not address.port:
            where = {"connection_class": UnixDomainSocketConnection, "path": address.host}
        elif tls:
            where |= {"connection_class": SSLConnection, **tls}
        # No time-outs, because the caller sets one deadline for waiting, connecting and reading.
        super().__init__(
            MAX_CONNECTIONS,
            timeout=None,
            socket_timeout=None,
            socket_connect_timeout=None,
            protocol=2,
            driver_info=None,
            **where,
            **login,
        )
        self.address = address
        self.read_only_errors = 0
        self._client = Redis(connection_pool=self)

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip. An error that the server answers with takes its command's place.

        Not the library's Pipeline, with which a small job took a third more CPU.
        """
        try:
            connection = await self.get_connection()  # type: ignore[no-untyped-call]
            try:
                await connection.send_packed_command(b"".join(map(_packed, commands)))
                answers = [await self._read_answer(connection, verb) for verb, *_ in commands]
            except BaseException:
                # Answers may still be on their way, and would be taken for the next caller's.
                await connection.disconnect(nowait=True)
                raise
            finally:
                await self.release(connection)
        except BaseException:
            await self.close_idle()
            raise
        if any(map(_is_read_only_error, answers)):
            # The server has become a replica, and its host name may lead to the new primary.
            self.read_only_errors += 1
            await self.close_idle()
        return answers

    async def _read_answer(self, connection: Connection, verb: str | bytes | int) -> Any:
        try:
            return await self._client.parse_response(connection, str(verb))
        except ResponseError as error:
            return error

    async def close_idle(self) -> None:
        # Not `disconnect`, which waits for a frozen server to answer the end of TLS.
        for connection in list(self._get_free_connections()):
            await connection.disconnect(nowait=True)


def _packed(command: Command) -> bytes:
    """redis-py first passes each argument through Python three times, and ours have thousands."""
    verb, *arguments = command
    # hiredis's stub allows a tuple of only one.
    parts: Any = (*str(verb).split(), *arguments)
    return bytes(hiredis.pack_command(parts))


def _is_read_only_error(answer: object) -> bool:
    # Before Redis 7 a script wraps the error in another.
    return isinstance(answer, ResponseError) and (
        isinstance(answer, ReadOnlyError) or "-READONLY" in str(answer)
    )
