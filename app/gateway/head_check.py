"""Compares every stream with its head. This alone delivers when Redis and the workers are down."""

import asyncio
import time

from app.gateway.catch_up import CatchUp
from app.gateway.routes import Routes
from app.loops import repeat, wait_at_most
from app.settings import Settings
from app.store.database import Database
from app.store.positions import find_behind

SLICE = 2000


class HeadCheck:
    def __init__(
        self, settings: Settings, database: Database, routes: Routes, catch_up: CatchUp
    ) -> None:
        self._settings = settings
        self._database = database
        self._routes = routes
        self._catch_up = catch_up
        self._requested = asyncio.Event()
        self._due_at = time.monotonic() + settings.head_check_interval

    def request(self) -> None:
        """Check now, because pushes may have been lost."""
        self._requested.set()

    async def run(self) -> None:
        await repeat("head check", self._step, self._settings.fault_pause)

    async def _step(self) -> None:
        await wait_at_most(self._requested, self._due_at - time.monotonic())
        # Due until it succeeds.
        self._due_at = started_at = time.monotonic()
        await self._database.read_clock()
        everyone = list(self._routes.streams)
        for start in range(0, len(everyone), SLICE):
            live = []
            for stream in everyone[start : start + SLICE]:
                if stream.live:
                    live.append(stream)
                else:
                    # The page being read for it may be older than what was lost.
                    self._catch_up.add(stream)
            if not live:
                continue
            presented = [(stream.inbox, stream.position) for stream in live]
            for index in await find_behind(self._database, presented):
                self._catch_up.add(live[index])
        self._due_at = started_at + self._settings.head_check_interval
