"""What the benchmark asks of Restante's database while it measures."""

from typing import Final

IS_DURABLE: Final = """
select current_setting('fsync') = 'on' and current_setting('synchronous_commit') = 'on'"""

COUNT_JOBS: Final = "select count(*) from restante.jobs"

COUNT_UNDELIVERED: Final = """
select count(*) from restante.inbox
where tenant = 'default' and recipient = any(%s) and delivered_at is null"""

COUNT_UNACKNOWLEDGED: Final = """
select count(*) from restante.inbox
where tenant = 'default' and recipient = any(%s) and acknowledged_at is null"""

MEASURE_TABLES: Final = """
select relname, pg_total_relation_size(relid) from pg_stat_user_tables
where schemaname = 'restante' and relname not in ('alembic_version', 'limits') order by relname"""

# What POST /v1/events runs, as a pgbench script.
PUBLISH_ONE: Final = r"""
\set recipient random(1, {recipients})
select * from restante.write_event(
    'default', 'bench', array['u' || :recipient], E'{data}', 86400
);"""
