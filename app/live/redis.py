"""The connection to Redis, and the names of everything kept there."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

from redis import RedisError
from redis.asyncio import BlockingConnectionPool
from redis.asyncio import Redis as Client
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from app.domain.errors import StartupError, Unavailable
from app.settings import Settings

POOL_SIZE = 64


class Redis:
    def __init__(self, settings: Settings) -> None:
        settings.require("redis_url")
        self.timeout = settings.redis_timeout
        try:
            pool = BlockingConnectionPool.from_url(
                settings.redis_url.strip(),
                max_connections=POOL_SIZE,
                protocol=2,
                # Deadlines and retries are ours: the library's would hide a reconnect.
                socket_timeout=None,
                retry=Retry(NoBackoff(), 0),
            )
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            raise StartupError(
                "RESTANTE_REDIS_URL cannot be read; it must look like redis://host:6379/0"
            ) from None
        self.client: Any = Client.from_pool(pool)
        # Pub/sub ignores database numbers, so the number is part of every name.
        self._prefix = f"{settings.redis_prefix}:{pool.connection_kwargs.get('db', 0)}"

    def name(self, *parts: str) -> str:
        return ":".join((self._prefix, *parts))

    def registry_prefix(self, tenant: str) -> str:
        """With a recipient after it, the key of their leases."""
        return self.name("conn", quote(tenant, safe=""), "")

    @contextlib.asynccontextmanager
    async def deadline(self, wait: float = 0) -> AsyncIterator[None]:
        """Every call goes through here: redis-py alone never notices a frozen server."""
        try:
            async with asyncio.timeout(self.timeout + wait):
                yield
        except (RedisError, OSError) as error:
            raise Unavailable(f"Redis: {str(error) or 'no answer in time'}") from error

    async def close(self) -> None:
        with contextlib.suppress(Unavailable):
            async with self.deadline():
                await self.client.aclose()
