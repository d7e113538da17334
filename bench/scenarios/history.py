"""The same work on two deployments: one with a long history, one with none."""

import json
import random
from collections.abc import Sequence
from time import monotonic

from bench import BenchError
from bench.audience import Audience, labels, new_recipients, since
from bench.calls import connect
from bench.lab import Lab
from bench.past import load_past
from bench.results import Result
from bench.servers.restante import Restante
from bench.streams import Crowd

# Each past poll went to one in this many of the recipients.
POPULATION_PER_AUDIENCE = 12
CALLS_PER_TURN = 20
# Pages are short enough for the empty database to fill them too.
LOOKUPS = {
    "inbox": "inbox?recipient={recipient}&limit=5",
    "pending inbox": "inbox?recipient={recipient}&state=pending&limit=5",
    "explain": "explain?recipient={recipient}&poll_id={poll}",
    "latest events": "events?limit=5",
    "a session's events": "events?session_id=s-1&limit=5",
    "exhausted events": "events?fanout=exhausted&limit=5",
    "one event": "events/{event}",
    "its recipients": "events/{event}/recipients?limit=50",
}


async def time_calls(server: Restante, messages: Sequence[bytes]) -> list[float]:
    times = []
    async with connect(server.publish_port) as pool:
        for message in messages:
            start = monotonic()
            await pool.call([message])
            times.append(since(start))
    return times


async def find_event(server: Restante, poll: str) -> str:
    async with connect(server.publish_port) as pool:
        (answer,) = await pool.call([server.support_request(f"events?poll_id={poll}")])
    if not (items := json.loads(answer)["items"]):
        raise BenchError(f"support does not know the poll {poll}")
    return str(items[0]["event_id"])


async def replay_alone(audience: Audience, index: int, missed: Sequence[bytes]) -> float:
    server, crowd = audience.server, Crowd(1)
    message = server.stream_request(audience.recipients[index], audience.crowd.streams[index].frame)
    crowd.expect(missed[-1], 1)
    try:
        start = monotonic()
        await crowd.rush(server.port, [message])
        ms = since(start, await crowd.arrival())
        crowd.check(lambda _: missed)
    finally:
        crowd.close()
    return ms


async def take_turn(
    server: Restante, audience: Audience, others: Sequence[str], seed: int
) -> dict[str, list[float]]:
    choose = random.Random(seed)
    some = choose.choices(range(len(audience.recipients)), k=CALLS_PER_TURN)
    missed, calls = await audience.miss_events()
    singles = [server.event_request(choose.choice(others), next(labels)) for _ in some]
    times = {"publish: a poll": calls, "publish: one recipient": await time_calls(server, singles)}
    await server.settle()
    poll = missed[-1].decode()
    event = await find_event(server, poll)
    for name, path in LOOKUPS.items():
        paths = [
            path.format(recipient=audience.recipients[index], poll=poll, event=event)
            for index in some
        ]
        times[f"support: {name}"] = await time_calls(server, [*map(server.support_request, paths)])
    times["replay: one client"] = [await replay_alone(audience, index, missed) for index in some]
    times["replay: storm"] = [(await audience.storm(missed)).ms]
    return times


async def history(lab: Lab, result: Result) -> None:
    size = lab.options.streams
    population = new_recipients(size * POPULATION_PER_AUDIENCE)
    url, start = lab.new_database(), monotonic()
    lab.say(f"loading {lab.options.history_rows:,} inbox rows")
    rows, mib = load_past(url, population, size, lab.options.history_rows)
    result.notes.append(
        f"The full database began with {rows:,} inbox rows of {len(population):,} recipients "
        f"({mib:,.0f} MiB), loaded in {monotonic() - start:.0f} s."
    )
    servers = {"empty": await lab.restante(), "full": await lab.restante("restante-full", url)}
    random.Random(0).shuffle(population)
    audiences = {name: Audience(server, population[:size]) for name, server in servers.items()}
    others = population[size:]
    for name, server in servers.items():
        async with audiences[name].connected():
            await audiences[name].fan_out()  # Gives each client a cursor.
        await take_turn(server, audiences[name], others, seed=0)  # Warm-up.
        server.analyze()
    for turn, name in enumerate(lab.turns(list(servers))):
        times = await take_turn(servers[name], audiences[name], others, seed=1 + turn // 2)
        for measure, samples in times.items():
            for ms in samples:
                result.add(measure, name, ms)
