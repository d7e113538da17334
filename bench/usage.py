"""CPU time and memory of named processes, each with its children."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

CLIENT = "load client"


def cpu_seconds(pid: int) -> float:
    # What clock_getcpuclockid(3) returns on Linux. /proc counts only in 10 ms ticks.
    return time.clock_gettime(~pid << 3 | 2)


def family_cpu_seconds(pid: int) -> float:
    """Coarse, but counts children that have ended, such as Postgres's vacuum workers."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            used = process.cpu_times()
            total += used.user + used.system + used.children_user + used.children_system
    return total


def memory_kib(pid: int) -> float:
    """Shared pages count in proportion. Mapped files do not: others change our share."""
    parent, total = psutil.Process(pid), 0
    for process in (parent, *parent.children()):
        with suppress(FileNotFoundError, ProcessLookupError):
            pages = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", pages)))
    return total


class CpuMeter:
    def __init__(self, pids: Mapping[str, int]) -> None:
        self.pids = dict(pids)
        self.names = self.find()
        self.before = self.sample(self.names)
        self.client_before = time.process_time()

    def find(self) -> dict[int, str]:
        names = {pid: name for name, pid in self.pids.items()}
        parents = {process.pid: process.info["ppid"] for process in psutil.process_iter(["ppid"])}
        return names | {pid: names[parent] for pid, parent in parents.items() if parent in names}

    @staticmethod
    def sample(names: Mapping[int, str]) -> dict[int, float]:
        seconds = {}
        for pid in names:
            with suppress(OSError):
                seconds[pid] = cpu_seconds(pid)
        return seconds

    def read(self) -> dict[str, float]:
        """Milliseconds of CPU since the meter was made, by name."""
        used = dict.fromkeys(self.pids, 0.0)
        used[CLIENT] = (time.process_time() - self.client_before) * 1000
        # Known processes first: looking for new children takes a few milliseconds.
        now = self.sample(self.names)
        names = self.names | self.find()
        for pid, seconds in (self.sample(names) | now).items():
            used[names[pid]] += (seconds - self.before.get(pid, 0)) * 1000
        return used
