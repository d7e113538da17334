"""What tests import. The fixtures are in tests/conftest.py."""

from lab.proxy import Proxy
from lab.sse import AsyncStream, Frame, Stream, StreamEnded
from tests.harness.deployment import Deployment, metric
from tests.harness.tenant import OPERATE, PUBLISH, SUPPORT, Tenant
from tests.harness.waiting import async_wait_for, require, wait_for

__all__ = [
    "OPERATE",
    "PUBLISH",
    "SUPPORT",
    "AsyncStream",
    "Deployment",
    "Frame",
    "Proxy",
    "Stream",
    "StreamEnded",
    "Tenant",
    "async_wait_for",
    "metric",
    "require",
    "wait_for",
]
