"""The OpenAPI document and its page."""

from importlib.metadata import version

from fastapi import FastAPI


def create_rest() -> FastAPI:
    """A FastAPI application with no routes but its documentation."""
    return FastAPI(
        title="Restante",
        version=version("restante"),
        redirect_slashes=False,
        # Its tracing would record query strings, where a token may be.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
