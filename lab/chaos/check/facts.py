"""A history, indexed."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from lab.chaos import history
from lab.chaos.history import Inbox

Rule = Literal[
    "loss",
    "repeat",
    "order",
    "content",
    "late",
    "unjustified gap",
    "missing gap",
    "another's event",
    "partial publish",
    "erasure",
    "false claim",
    "ack",
    "unsettled",
    "error",
]


class Violation(NamedTuple):
    rule: Rule
    detail: str


class Facts:
    """A restore ends one timeline of the database and begins the next."""

    def __init__(self, records: Iterable[history.Record]) -> None:
        self.plan: history.Plan | None = None
        self.finish: history.Finish | None = None
        self.publishes: list[history.Publish] = []
        self.answers: dict[int, list[history.Answer]] = defaultdict(list)
        # By tenant and key: the publish that makes the event, not a join.
        self.origins: dict[tuple[str, str], history.Publish] = {}
        self.addressed: dict[Inbox, dict[str, history.Publish]] = defaultdict(dict)
        self.erasures: dict[Inbox, list[history.Erasure]] = defaultdict(list)
        self.devices: dict[Inbox, dict[int, list[history.Seen | history.Calm]]] = defaultdict(dict)
        self.faults: list[history.Fault] = []
        self.restores: list[history.Restore] = []
        self.exits: list[history.Exit] = []
        self.calms: list[history.Calm] = []
        self.probes: list[history.Probe] = []
        self.events: dict[str, history.StoredEvent] = {}
        # By timeline, then tenant and key. More than one id is a violation.
        self.ids: dict[int, dict[tuple[str, str], list[str]]] = defaultdict(dict)
        self.stored: dict[Inbox, dict[int, history.StoredInbox]] = defaultdict(dict)
        self._seen: dict[int, list[history.Seen | history.Calm]] = {}
        for record in records:
            if isinstance(record, history.Seen):
                if record.device not in self._seen:
                    raise history.Unreadable(f"device {record.device} was never introduced")
                self._seen[record.device].append(record)
            else:
                self._add(record)
        self.timelines = range(len(self.restores) + 1)

    def timeline_at(self, moment: float) -> int:
        return sum(restore.at <= moment for restore in self.restores)

    def must_hold(self, timeline: int, sent_at: float, answered_at: float) -> bool:
        """Whether a write confirmed between these times is sure to be in that timeline."""
        return self.timeline_at(answered_at) <= timeline and all(
            answered_at < restore.copied_at or sent_at > restore.at
            for restore in self.restores[:timeline]
        )

    def confirmations(self, publish: history.Publish) -> list[history.Answer]:
        return [answer for answer in self.answers[publish.number] if answer.status // 100 == 2]

    def _add(self, record: history.Record) -> None:
        match record:
            case history.Plan():
                self.plan = record
            case history.Finish():
                self.finish = record
            case history.Publish():
                self.publishes.append(record)
                if not record.join:
                    self.origins[record.tenant, record.key] = record
                for recipient in record.recipients:
                    self.addressed[Inbox(record.tenant, recipient)][record.key] = record
            case history.Answer():
                self.answers[record.number].append(record)
            case history.Erasure():
                self.erasures[record.inbox].append(record)
            case history.Device():
                self._seen[record.device] = self.devices[record.inbox][record.device] = []
            case history.Fault():
                self.faults.append(record)
            case history.Restore():
                self.restores.append(record)
            case history.Exit():
                self.exits.append(record)
            case history.Calm():
                self.calms.append(record)
                for seen in self._seen.values():
                    seen.append(record)
            case history.Probe():
                self.probes.append(record)
            case history.StoredEvent():
                self.events[record.event_id] = record
                named = self.ids[record.timeline].setdefault((record.tenant, record.key), [])
                named.append(record.event_id)
            case history.StoredInbox():
                self.stored[record.inbox][record.timeline] = record
