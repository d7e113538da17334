"""While connections keep arriving, their first requests begin together.

The loop accepts one connection in each turn. A request that is served alone between those system
calls finds the processor's caches cold, which makes a storm a fifth slower.
"""

import asyncio
import time
from collections.abc import Callable

# Closer together than one caller's requests would be.
CROWD_GAP_SECONDS = 0.0005
GATHER_SECONDS = 0.003


class Arrivals:
    def __init__(self) -> None:
        self._waiting: list[Callable[[], None]] = []
        self._newest_at = 0.0

    def add(self, begin: Callable[[], None]) -> None:
        now = time.monotonic()
        if self._waiting:
            self._waiting.append(begin)
        elif now > self._newest_at + CROWD_GAP_SECONDS:
            begin()
        else:
            self._waiting.append(begin)
            asyncio.get_running_loop().call_later(GATHER_SECONDS, self._begin_all)
        self._newest_at = now

    def _begin_all(self) -> None:
        loop = asyncio.get_running_loop()
        for begin in self._waiting:
            loop.call_soon(begin)
        self._waiting.clear()
