"""Every metric, and the port that serves them. No label holds a recipient, poll or event id."""

from prometheus_client import Counter, start_http_server

from app.domain.errors import StartupError

EVENTS_CREATED = Counter("restante_events_created", "Events committed")
INBOX_ROWS = Counter("restante_inbox_rows_created", "Inbox rows committed")
ATTEMPTS = Counter("restante_attempts", "Fan-out attempts", ["result"])
ACCEPTED_PUSHES = Counter("restante_accepted_pushes", "Recipients whose push a node took")
UNREGISTERED = Counter("restante_unregistered_recipients", "Recipients with no registered node")
DELIVERIES = Counter("restante_deliveries", "Rows marked delivered")
ACKNOWLEDGEMENTS = Counter("restante_acknowledgements", "Rows marked acknowledged")
EXPIRATIONS = Counter("restante_expirations", "Rows whose time ran out while pending")
PURGED_ROWS = Counter("restante_purged_rows", "Inbox rows deleted by retention")
DUPLICATES = Counter("restante_duplicates_suppressed", "Pushes that a stream had already passed")
GAPS = Counter("restante_gaps", "Gap frames written", ["reason"])
ROUTED_FRAMES = Counter("restante_routed_frames", "Notifications written from a push")
REPLAYED_FRAMES = Counter("restante_replayed_frames", "Notifications written from Postgres")


def serve_metrics(host: str, port: int) -> None:
    try:
        start_http_server(port, addr=host)
    except OSError as error:
        raise StartupError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); choose another"
            " --metrics-port"
        ) from None
