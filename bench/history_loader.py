"""Fills a database with six days of history, far faster than publishing could.

History is made in waves. In each, every recipient gets one event, so a recipient's rows lie
scattered through the table as they would after real use.
"""

import math
from collections.abc import Sequence
from typing import Final

import psycopg
from psycopg import sql

DAYS = 6  # Within the default retention, so the worker purges none of it.
# In one wave out of this many, each recipient gets an event of their own instead of a poll.
PERSONAL_WAVE = 25

PREPARE: Final = """
set synchronous_commit = off;
set work_mem = '128MB';
set maintenance_work_mem = '1GB';
set jit = off;
alter table restante.inbox set (autovacuum_enabled = false);
create temporary table drawn (wave integer, place integer, id uuid, at timestamptz);
create index on drawn (wave);
create temporary table people (number integer, recipient text collate "C")"""

ADD_PEOPLE: Final = """
insert into people
select number - 1, name from unnest(%s::text[]) with ordinality p (name, number)"""

# For each index, how to drop it and how to make it again.
LIST_INDEXES: Final = """
select
    case when c.oid is null then 'drop index ' || i.indexrelid::regclass
    else 'alter table restante.inbox drop constraint ' || quote_ident(c.conname) end,
    case when c.oid is null then pg_get_indexdef(i.indexrelid)
    else format(
        'alter table restante.inbox add constraint %I %s', c.conname, pg_get_constraintdef(c.oid)
    ) end
from pg_index i left join pg_constraint c on c.conindid = i.indexrelid
where i.indrelid = 'restante.inbox'::regclass"""

ADD_EVENTS: Final = """
with new as (
    insert into drawn
    select %(wave)s, place, restante.new_event_id(at), at
    from generate_series(0, %(events)s - 1) place, lateral (
        select now() - make_interval(secs => %(age)s - %(gap)s * place / %(events)s) as at
    ) moment
    returning *
),
written as (
    insert into restante.events (
        id, tenant, type, session_id, poll_id, result_version, data,
        recipient_count, slot_count, counted_slots, swept_slots, created_at, expires_at
    )
    select id, 'default', case when %(size)s > 1 then 'poll.closed' else 'note' end,
        'past-' || wave || '-' || place,
        case when %(size)s > 1 then 'past-' || wave || '-' || place end,
        case when %(size)s > 1 then 1 end,
        '{"a": 3, "b": 1}', %(size)s, %(size)s, %(size)s,
        case when at < now() - interval '1 day' then %(size)s else 0 end, at, at + interval '1 day'
    from new
)
insert into restante.attempts (event_id, at, accepted, accepted_count)
select id, at, jsonb_build_object('past', array(select generate_series(0, %(size)s - 1))), %(size)s
from new"""

# One expired row in ten was never collected. All the others were acknowledged.
ADD_ROWS: Final = """
insert into restante.inbox (
    tenant, recipient, seq, event_id, previous_id, slot, created_at, expires_at, pending,
    delivered_at, acknowledged_at, node {expiry}
)
select 'default', recipient, %(wave)s, event.id, previous.id, number / %(events)s, event.at,
    event.at + interval '1 day', false, collected, collected,
    case when collected is not null then 'past' end {expiry_value}
from people
join drawn event on event.wave = %(wave)s
    and event.place = (number + %(wave)s * (number / %(events)s)) %% %(events)s
left join drawn previous on previous.wave = %(wave)s - 1
    and previous.place = (number + (%(wave)s - 1) * (number / %(before)s)) %% %(before)s,
lateral (
    select case when (number + %(wave)s) %% 10 > 0 or event.at > now() - interval '1 day'
        then event.at + interval '1 second' end as collected
) receipt
order by event.place, recipient"""

ADD_POSITIONS: Final = """
with head as (
    insert into restante.heads (tenant, recipient, seq, event_id, previous_id {expiry})
    select tenant, recipient, seq, event_id, previous_id {expiry}
    from restante.inbox where seq = %s
    returning *
)
insert into restante.acks (tenant, recipient, seq, event_id)
select tenant, recipient, seq, event_id from head"""

HAS_EXPIRY: Final = """
select from pg_attribute where attrelid = 'restante.inbox'::regclass and attname = 'all_expire_at'
"""
EXPIRY: Final = {"expiry": ", all_expire_at", "expiry_value": ", event.at + interval '1 day'"}

MEASURE: Final = """
select count(*), pg_database_size(current_database()) / 2 ^ 20 from restante.inbox"""


def load_history(url: str, people: Sequence[str], poll_size: int, rows: int) -> tuple[int, float]:
    """Adds at least `rows` inbox rows. Returns how many, and the database's size in MiB."""
    waves = math.ceil(rows / len(people))
    gap = DAYS * 86_400 / (waves + 1)
    with psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor) as database:
        database.execute(PREPARE)
        database.execute(ADD_PEOPLE, [list(people)])
        # The last release's tables lack the column.
        expiry = EXPIRY if database.execute(HAS_EXPIRY).rowcount else dict.fromkeys(EXPIRY, "")
        indexes = database.execute(LIST_INDEXES).fetchall()
        for drop, _ in indexes:
            database.execute(sql.SQL(drop))
        before = 1
        for wave in range(1, waves + 1):
            size = poll_size if wave % PERSONAL_WAVE else 1
            events = len(people) // size
            values = {"wave": wave, "size": size, "events": events, "before": before}
            database.execute(ADD_EVENTS, values | {"gap": gap, "age": (waves + 2 - wave) * gap})
            database.execute(ADD_ROWS.format(**expiry), values)
            before = events
        database.execute(ADD_POSITIONS.format(**expiry), [waves])
        for _, create in indexes:
            database.execute(sql.SQL(create))
        database.execute("alter table restante.inbox reset (autovacuum_enabled)")
        # Otherwise these would run by themselves during the measurement.
        database.execute("vacuum analyze")
        database.execute("checkpoint")
        ((loaded, mib),) = database.execute(MEASURE).fetchall()
    return loaded, mib
