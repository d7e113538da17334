"""Python's cycle collector, set for a process that imports much and allocates in bursts."""

import gc


def collect_less_often() -> None:
    """Call before the imports: by default, collecting takes a fifth of their time."""
    # Above what a crowd's 4,000 requests hold at once. Walking those took 10 to 40 ms.
    gc.set_threshold(200_000, 10, 10)
