"""One process's connections to Postgres. How many are in use at once is up to `Database`.

SQLAlchemy's pool fails a call that it cannot open a connection for, though others are about to
come free. psycopg's makes every call wait out its deadline while Postgres is down.
"""

import asyncio
import contextlib
import select
import time

import psycopg

from restante.settings import Settings
from restante.store import connecting
from restante.store.connecting import Connection, sever


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._arguments = connecting.connect_args(settings)
        self._connect_pause = settings.fault_pause
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        # In use, but not to be used again.
        self._retired: set[Connection] = set()
        self._returned = asyncio.Event()
        self._refused_at = -self._connect_pause

    async def take(self) -> Connection:
        """An idle connection or a new one. If Postgres has no room, the next that comes free."""
        while True:
            connection = await self._take_idle()
            if not connection and not (self._busy and self._was_just_refused()):
                try:
                    connection = await connecting.connect(self._arguments)
                except psycopg.OperationalError:
                    if not (self._busy or self._idle):
                        raise
                    self._refused_at = time.monotonic()
                    continue
            if connection:
                self._busy.add(connection)
                return connection
            self._returned.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._connect_pause):
                    await self._returned.wait()

    async def give_back(self, connection: Connection) -> None:
        self._busy.discard(connection)
        self._returned.set()
        if connection in self._retired:
            self._retired.remove(connection)
            await connection.close()
        else:
            self._idle.append(connection)

    def retire(self, connection: Connection) -> None:
        """Close it once it is given back."""
        self._retired.add(connection)

    def distrust_all(self) -> None:
        """Whatever broke one connection has probably broken the others."""
        self._retired |= self._busy
        while self._idle:
            self._idle.pop().pgconn.finish()

    def interrupt(self) -> None:
        """Fail every statement under way. Cancelling one would wait on a silent server."""
        for connection in self._busy:
            sever(connection)

    def _was_just_refused(self) -> bool:
        return time.monotonic() < self._refused_at + self._connect_pause

    async def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            # An idle connection has nothing to read, unless it is the server's goodbye.
            poller = select.poll()
            poller.register(connection.fileno(), select.POLLIN)
            if not poller.poll(0):
                return connection
            await connection.close()
        return None
