"""Reads what the database holds, for the history."""

from typing import Any

import msgspec
import psycopg

from lab.chaos.history import Inbox, Recorder, Row, StoredEvent, StoredInbox

READ_EVENTS = """
select id::text, tenant, coalesce(poll_id || '/' || result_version, data ->> 'key'),
    date_part('epoch', expires_at)
from restante.events"""

# From rows as well as heads, so that a row without a head is seen too.
READ_INBOXES = """
select tenant, recipient, coalesce(head.seq, 0), coalesce(ack.seq, 0), coalesce(rows, '[]')
from restante.heads head
full join restante.acks ack using (tenant, recipient)
full join (
    select tenant, recipient, json_agg(json_build_array(
        seq, event_id, date_part('epoch', delivered_at), node, date_part('epoch', acknowledged_at)
    ) order by seq)::text as rows
    from restante.inbox group by tenant, recipient
) held using (tenant, recipient)"""

READ_HEADS = "select tenant, recipient, seq, event_id::text from restante.heads"
COUNT_JOBS = "select count(*) from restante.jobs"

_decode_rows = msgspec.json.Decoder(list[Row]).decode


def record_contents(connection: psycopg.Connection[Any], timeline: int, record: Recorder) -> None:
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    for event in connection.execute(READ_EVENTS):
        record(StoredEvent(timeline, *event))
    for tenant, recipient, head, acknowledged, rows in connection.execute(READ_INBOXES):
        inbox = Inbox(tenant, recipient)
        record(StoredInbox(timeline, inbox, head, acknowledged, _decode_rows(rows)))


def read_progress(connection: psycopg.Connection[Any]) -> tuple[dict[Inbox, tuple[int, str]], int]:
    """Each head's seq and event, and the number of jobs left."""
    heads = connection.execute(READ_HEADS).fetchall()
    (jobs,) = connection.execute(COUNT_JOBS).fetchall()[0]
    return {Inbox(tenant, who): (seq, event) for tenant, who, seq, event in heads}, jobs
