"""Refusing costs nearly as much as serving, so a flood of refusals would leave no time to serve."""

import asyncio
import time
from collections.abc import Callable

from restante.settings import Settings

# After a second in which the process used this much of a core, only a few are answered at once.
BUSY_SHARE = 0.75
PROMPT_WHEN_BUSY = 100


class Refusals:
    """A 503 that is held back keeps its connection from calling again meanwhile.

    A 429 never is, or one recipient could keep thousands of a proxy's connections waiting.
    """

    def __init__(self, settings: Settings) -> None:
        self._delay = settings.refusal_delay
        self._room = settings.max_requests
        self._prompt_per_second = settings.prompt_refusals
        self._prompt_left: float = settings.prompt_refusals
        self._second_began_at, self._used_before = time.monotonic(), time.thread_time()

    def delay_for_next(self, arrived_at: float, cost: float = 1) -> float:
        now = time.monotonic()
        if now >= self._second_began_at + 1:
            self._begin_second(now)
        self._prompt_left -= cost
        if self._prompt_left >= 0 or not self._room:
            return 0
        return max(0, arrived_at + self._delay - now)

    async def hold(self, seconds: float) -> None:
        self._room -= 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self._room += 1

    def send_later(self, seconds: float, send: Callable[[], None]) -> None:
        """`hold`, for a refusal that has no task."""
        self._room -= 1
        asyncio.get_running_loop().call_later(seconds, self._release, send)

    def _release(self, send: Callable[[], None]) -> None:
        self._room += 1
        send()

    def _begin_second(self, now: float) -> None:
        used = time.thread_time()
        self._prompt_left = self._prompt_per_second
        if used - self._used_before > BUSY_SHARE * (now - self._second_began_at):
            self._prompt_left = min(self._prompt_left, PROMPT_WHEN_BUSY)
        self._second_began_at, self._used_before = now, used
