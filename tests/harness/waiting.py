import asyncio
import inspect
import os
import shutil
import time

import pytest


def wait_for(condition, timeout=10, interval=0.03):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {timeout} s")
        time.sleep(interval)
    return value


async def async_wait_for(condition, timeout=10, interval=0.03):
    """`wait_for` that keeps the event loop running. `condition` may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {timeout} s")
        await asyncio.sleep(interval)


def require(*names):
    """The path of a system program, by any of its names. Without it: skip, or in CI fail."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    reason = f"{names[0]} is not installed"
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
