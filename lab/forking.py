"""`restante serve` and `restante worker`, forked from a process that has done their imports.

Importing takes a second or more, and the tests start hundreds of these. Each is still a process
of its own, with its own environment, log, session and exit code.
"""

import contextlib
import multiprocessing.connection
import os
import runpy
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from app.local import services
from app.local.process import Child

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["app.cli.main", "app.server", "worker.process", __name__])
# An exit code can be read only once, and any start reads those of all children.
READING = threading.Lock()


def _become(module: str, arguments: Sequence[str], env: Mapping[str, str], log: Path) -> None:
    os.setsid()
    with log.open("ab") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(env)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


class Fork:
    """Like `subprocess.Popen` of `python -m module`."""

    def __init__(
        self, module: str, arguments: Sequence[str], env: Mapping[str, str], log: Path
    ) -> None:
        log.touch()
        self._process = FORKS.Process(target=_become, args=(module, arguments, env, log))
        with READING:
            self._process.start()
        assert self._process.pid
        self.pid = self._process.pid

    def poll(self) -> int | None:
        with READING:
            return self._process.exitcode

    def wait(self, timeout: float) -> int:
        if self.poll() is None:
            multiprocessing.connection.wait([self._process.sentinel], timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return code

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Server(services.Server):
    def _spawn(self) -> Child:
        if self._wrapped:
            return super()._spawn()
        return Fork("app.cli", self.command[len(services.RESTANTE) :], self.env or {}, self.log)


class Worker(services.Worker):
    def _spawn(self) -> Child:
        if self._wrapped:
            return super()._spawn()
        return Fork("worker", [str(self.metrics_port)], self.env or {}, self.log)
