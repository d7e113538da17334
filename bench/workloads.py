"""Calls that can be offered at any rate, each with a record of what became of it."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from bench import BenchError, browser, payloads
from bench.audience import labels
from bench.calls import DEADLINE, ConnectionPool
from bench.pages import Pages, require
from bench.streams import LABEL_PREFIX, Stream


@dataclass(slots=True)
class Call:
    recipient: int
    due_at: float
    on_end: Callable[[], object] | None = None
    accepted: bool = False
    delivered: bool = False
    completed_at: float | None = None
    # From when it was sent, since a wait for a free connection is not the server's.
    refused_after: float | None = None


class Workload(ABC):
    """Each call is for the next recipient in turn, and ends completed or refused."""

    name: str

    def __init__(self, pages: Pages, port: int) -> None:
        self.pages = pages
        self.port = port
        self.count = 0
        self.under_way = 0

    @abstractmethod
    def send(self, pool: ConnectionPool, call: Call) -> None: ...

    @abstractmethod
    def check(self) -> None:
        """Once every call has ended."""

    def start(
        self, pool: ConnectionPool, due_at: float, on_end: Callable[[], object] | None = None
    ) -> Call:
        call = Call(self.count % len(self.pages.recipients), due_at, on_end)
        self.count += 1
        self.under_way += 1
        self.send(pool, call)
        return call

    def complete(self, call: Call) -> None:
        call.completed_at = monotonic()
        self.end(call)

    def refuse(self, call: Call, sent_at: float) -> None:
        call.refused_after = monotonic() - sent_at
        self.end(call)

    def end(self, call: Call) -> None:
        self.under_way -= 1
        if call.on_end:
            call.on_end()

    async def finish(self, *pools: ConnectionPool) -> None:
        deadline = monotonic() + DEADLINE
        while self.under_way:
            for pool in pools:
                pool.raise_failure()
            if self.pages.crowd.failure:
                raise BenchError(self.pages.crowd.failure)
            if monotonic() > deadline:
                raise BenchError(
                    f"{self.under_way} {self.name} were neither completed nor refused"
                    f" after {DEADLINE} s"
                )
            await asyncio.sleep(0.02)


class Publishes(Workload):
    """One-recipient events. One is complete when it is both accepted and delivered."""

    name = "publishes"

    def __init__(self, pages: Pages) -> None:
        super().__init__(pages, pages.server.publish_port)
        request = pages.server.event_request
        self.templates = [request(name, payloads.SAMPLE_POLL) for name in pages.recipients]
        self.calls: dict[bytes, Call] = {}
        pages.crowd.mark, pages.crowd.on_mark = LABEL_PREFIX, self.arrive

    def send(self, pool: ConnectionPool, call: Call) -> None:
        self.calls[label := next(labels)] = call
        message = self.templates[call.recipient].replace(payloads.SAMPLE_POLL, label)
        pool.send(message, partial(self.accept, call), partial(self.refuse, call))

    def accept(self, call: Call, body: bytes) -> None:
        call.accepted = True
        if call.delivered:
            self.complete(call)

    def arrive(self, stream: Stream, at: int) -> None:
        call = self.calls[stream.label_at(at)]
        if call.accepted and not call.delivered:
            self.complete(call)
        call.delivered = True

    def check(self) -> None:
        """Calls overlap, so their order is unknown. One that got a 503 may have been stored."""
        arrivals: Counter[bytes] = Counter()
        for stream in self.pages.crowd.streams:
            stream.parse()
            for label in stream.labels:
                require(f"the recipient of {label!r}", stream.index, self.calls[label].recipient)
            arrivals.update(stream.labels)
            stream.labels = []
        for label, call in self.calls.items():
            if call.accepted or arrivals[label]:
                require(f"the number of deliveries of {label!r}", arrivals[label], 1)
        self.calls.clear()


class Lists(Workload):
    """Pages that list their inbox."""

    name = "lists"

    def __init__(self, pages: Pages, polls: list[bytes]) -> None:
        super().__init__(pages, pages.server.port)
        self.messages = [browser.get("/v1/inbox", token) for token in pages.tokens]
        self.listed = [payloads.event_data(poll) for poll in reversed(polls)]
        self.answers: set[tuple[int, bytes]] = set()

    def send(self, pool: ConnectionPool, call: Call) -> None:
        message = self.messages[call.recipient]
        pool.send(message, partial(self.accept, call), partial(self.refuse, call))

    def accept(self, call: Call, body: bytes) -> None:
        self.answers.add((call.recipient, body))
        self.complete(call)

    def check(self) -> None:
        for index, body in self.answers:
            page, recipient = json.loads(body), self.pages.recipients[index]
            require("the owner of a list", page["recipient"], recipient)
            require(f"{recipient}'s list", [item["data"] for item in page["items"]], self.listed)
