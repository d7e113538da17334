"""Three times the load that a deployment can serve, and its recovery afterwards."""

import asyncio
import math
import statistics
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from bench import BenchError
from bench.audience import ms_since, new_recipients
from bench.calls import DEADLINE, ConnectionPool, connect, request
from bench.pages import Pages
from bench.payloads import LISTED_EVENTS
from bench.results import Options, Result
from bench.testbed import Testbed
from bench.usage import CpuMeter
from bench.workloads import Call, Lists, Publishes, Workload

TIMES_THE_PEAK = 3
CALLERS_TRIED = (16, 64, 256, 1024)
TRIAL_SECONDS = 2
MOST_ROUNDS = 3
MOST_CALLS = 600_000
# More than a process takes of a tenant's requests by default, so that its limit is reached first.
MOST_CONNECTIONS = 17_000
TICK_SECONDS = 0.005
PROBE_CONNECTIONS = 200
# Recovered means this many probes in a row, each at most this much slower than on a quiet service.
GOOD_PROBES = 3
PROBE_SLACK_TIMES, PROBE_SLACK_SECONDS = 2, 0.02


def completed_rate(calls: Sequence[Call], start: float, seconds: float) -> float:
    """The first quarter is left out, because its calls are still on their way."""
    first, last = start + seconds / 4, start + seconds
    return sum(first <= (call.completed_at or 0) <= last for call in calls) / (last - first)


async def rate_with(work: Workload, callers: int, seconds: float) -> float:
    """Each caller starts a call when its last one has ended."""
    calls: list[Call] = []

    def call_again() -> None:
        if (now := monotonic()) < start + seconds:
            calls.append(work.start(pool, now, call_again))

    async with connect(work.port, callers) as pool:
        start = monotonic()
        for _ in range(callers):
            call_again()
        await work.finish(pool)
    await work.pages.server.settle()
    return completed_rate(calls, start, seconds)


async def offer(work: Workload, pool: ConnectionPool, rate: float, count: int) -> list[Call]:
    """Starts each call when it is due, whatever became of the earlier ones."""
    start, calls = monotonic(), list[Call]()
    while len(calls) < count:
        await asyncio.sleep(TICK_SECONDS)
        pool.raise_failure()
        due = min(count, int((monotonic() - start) * rate))
        calls += [work.start(pool, start + number / rate) for number in range(len(calls), due)]
    return calls


async def probe(work: Workload, pool: ConnectionPool, pause: float) -> float:
    """Seconds that one call took, or infinity if it had not completed after `pause`."""
    call = work.start(pool, monotonic())
    await asyncio.sleep(pause)
    return (call.completed_at or math.inf) - call.due_at


async def time_recovery(work: Workload, pool: ConnectionPool, quiet_seconds: float) -> float:
    allowed = quiet_seconds * PROBE_SLACK_TIMES + PROBE_SLACK_SECONDS
    start = last_bad = monotonic()
    good = 0
    while good < GOOD_PROBES:
        good += 1
        if await probe(work, pool, 2 * allowed) > allowed:
            good, last_bad = 0, monotonic()
        pool.raise_failure()
        if last_bad > start + DEADLINE:
            raise BenchError(f"{work.name} were still slow {DEADLINE} s after the overload")
    return last_bad - start


async def time_when_quiet(work: Workload, pool: ConnectionPool) -> float:
    calls = []
    for _ in range(2 * GOOD_PROBES + 1):
        calls.append(work.start(pool, monotonic()))
        await work.finish(pool)
    if any(call.refused_after for call in calls):
        raise BenchError(f"a quiet service refused one of the {work.name}")
    return statistics.median((call.completed_at or 0) - call.due_at for call in calls)


class Overload(NamedTuple):
    calls: list[Call]
    offered_rate: float
    completed_rate: float
    cpu: dict[str, float]
    quiet_seconds: float
    recovery_seconds: float


async def overload_at(work: Workload, rate: float, seconds: float) -> Overload:
    server = work.pages.server
    count = min(MOST_CALLS, math.ceil(rate * seconds))
    async with (
        connect(work.port, min(count, MOST_CONNECTIONS)) as pool,
        connect(work.port, min(count, PROBE_CONNECTIONS)) as probes,
    ):
        # A connection that has made no request is soon closed, perhaps just as it is needed.
        for each in pool, probes:
            await each.call([request("GET", "/healthz")] * len(each.connections))
        await server.until_quiet()
        quiet_seconds = await time_when_quiet(work, probes)
        meter, start = CpuMeter(server.pids()), monotonic()
        calls = await offer(work, pool, rate, count)
        seconds, unsent, cpu = monotonic() - start, len(pool.queue), meter.read()
        # The overload is over. A call that never found a free connection is given up, unsent.
        pool.queue.clear()
        work.under_way -= unsent
        calls = calls[: count - unsent]
        recovery = await time_recovery(work, probes, quiet_seconds)
        await work.finish(pool, probes)
    await server.settle()
    work.check()
    completed = completed_rate(calls, start, seconds)
    return Overload(calls, len(calls) / seconds, completed, cpu, quiet_seconds, recovery)


async def overload_with(work: Workload, options: Options, result: Result) -> None:
    def add(measure: str, value: float, unit: str, cpu: dict[str, float] | None = None) -> None:
        result.add(f"{work.name}: {measure}", work.pages.server.name, value, unit, cpu)

    tried, seconds = (2,) if options.quick else CALLERS_TRIED, options.overload_seconds
    trial = min(TRIAL_SECONDS, seconds / 5)
    peak = max([1, *[await rate_with(work, callers, trial) for callers in tried]])
    run = await overload_at(work, TIMES_THE_PEAK * peak, seconds)
    # Batches grow with the queue, so a first overload can show that the peak is higher.
    if run.completed_rate > peak and not options.quick:
        peak = run.completed_rate
        run = await overload_at(work, TIMES_THE_PEAK * peak, seconds)
    add("peak", peak, "calls/s")
    add("offered", run.offered_rate, "calls/s")
    add("completed", run.completed_rate, "calls/s", run.cpu)
    add("refused", 100 * statistics.fmean(bool(call.refused_after) for call in run.calls), "%")
    add("time when quiet", run.quiet_seconds * 1000, "ms")
    add("recovery", run.recovery_seconds, "s")
    for call in run.calls:
        if call.refused_after:
            add("time to refusal", call.refused_after * 1000, "ms")
        else:
            add("time to completion", ms_since(call.due_at, call.completed_at), "ms")


async def overload(testbed: Testbed, result: Result) -> None:
    options = testbed.options
    size = max(2, options.streams // 4)
    for server in await testbed.deployments():
        pages = Pages(server, new_recipients(size), 0)
        async with pages.connected():
            polls = await pages.close_polls(LISTED_EVENTS)
            await server.settle()
            for work in Lists(pages, polls), Publishes(pages):
                testbed.say(f"overloading {server.name} with {work.name}")
                for _ in testbed.turns([server], min(options.rounds, MOST_ROUNDS)):
                    await overload_with(work, options, result)
