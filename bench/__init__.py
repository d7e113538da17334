"""Measures Restante beside its peers. See docs/benchmark-method.md."""


class BenchError(Exception):
    """A measurement cannot be made or trusted."""
