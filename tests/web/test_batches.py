"""How long a queue takes its next call to wait."""

from types import SimpleNamespace

import pytest

from restante.web import batches

ENOUGH = 400


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(batches, "time", clock)
    return clock


def run(queue, clock, seconds, arriving, served):
    """At these rates for a second."""
    for _ in range(round(seconds * 100)):
        clock.now += 0.01
        queue.extend([(None, None, clock.now, None)] * (arriving // 100))
        for _ in range(served // 100):
            queue.take()


def test_a_flood_is_seen_long_before_its_oldest_call_has_waited(clock):
    queue = batches._Queue(ENOUGH)
    run(queue, clock, 0.5, arriving=4000, served=1000)
    assert clock.now - queue[0][2] < 0.4
    assert queue.delay() == pytest.approx(1.5)


def test_a_slow_start_says_nothing_of_a_bursts_pace(clock):
    queue = batches._Queue(ENOUGH)
    run(queue, clock, 0.01, arriving=400_000, served=0)
    run(queue, clock, 0.5, arriving=0, served=200)
    assert queue.delay() == pytest.approx(0.5)


def test_an_earlier_pace_is_forgotten(clock):
    queue = batches._Queue(ENOUGH)
    run(queue, clock, 60, arriving=500, served=500)
    run(queue, clock, 10, arriving=2000, served=2000)
    run(queue, clock, 0.01, arriving=100_000, served=0)
    assert queue.delay() == pytest.approx(0.5, rel=0.1)
