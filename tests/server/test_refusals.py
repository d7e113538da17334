"""How many refusals are answered at once depends on how busy the process was."""

from types import SimpleNamespace

from restante.server import refusals
from restante.settings import Settings


def test_a_busy_second_leaves_few_prompt_refusals_and_a_calm_one_restores_them(monkeypatch):
    now = used = 0
    clocks = SimpleNamespace(monotonic=lambda: now, thread_time=lambda: used)
    monkeypatch.setattr(refusals, "time", clocks)
    gate = refusals.Refusals(Settings.model_construct())
    prompt = []
    for share in (0.5, 0.9, 0.5):
        now, used = now + 1, used + share
        prompt.append([gate.delay_for_next(now) for _ in range(5000)].count(0))
    assert prompt == [4000, 100, 4000]
    now += 1
    assert [gate.delay_for_next(now, cost=1 / 4) for _ in range(20_000)].count(0) == 16_000
