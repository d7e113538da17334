"""Acks from many clients share one commit."""

import asyncio

from app import metrics
from app.domain.cursors import Cursor, Inbox, Position
from app.domain.errors import Unavailable
from app.store import positions
from app.store.database import Database

BATCH_SIZE = 1000


class Acks:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[tuple[positions.Presented, asyncio.Future[Position | None]]] = []
        self._arrived = asyncio.Event()

    async def acknowledge(self, inbox: Inbox, cursor: Cursor) -> Position | None:
        """The acknowledged position once committed, or None for an unknown cursor."""
        answer: asyncio.Future[Position | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(((inbox, cursor), answer))
        self._arrived.set()
        try:
            async with asyncio.timeout(self._database.timeout * 2):
                return await answer
        except TimeoutError:
            raise Unavailable("Postgres: too many acks are waiting") from None

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._waiting:
                await self._commit_batch()

    async def _commit_batch(self) -> None:
        batch = [entry for entry in self._waiting[:BATCH_SIZE] if not entry[1].done()]
        del self._waiting[:BATCH_SIZE]
        if not batch:
            return
        try:
            reached, stamped = await positions.acknowledge(
                self._database, [presented for presented, _ in batch]
            )
        except Exception as error:
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
            return
        metrics.ACKNOWLEDGEMENTS.inc(stamped)
        for (_, answer), position in zip(batch, reached, strict=True):
            if not answer.done():
                answer.set_result(position)
