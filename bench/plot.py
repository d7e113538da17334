"""Results as one picture, with a panel for each comparison."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results import BUSY, Result, Series, percentile
from bench.targets import number, ratio

OURS, OTHERS = "#c2452d", "#9aa5b1"
NAMES = {
    "restante": "Restante",
    "released": "Last release",
    "traced": "Restante, traced",
    BUSY: "Restante, busy",
    "nchan": "Nchan, memory",
    "nchan-redis": "Nchan, Redis",
    "floor": "Bare sockets",
}
# Scenario, title, and the measures drawn.
PANELS = (
    ("result", "Result on {streams:,} pages", ("last result",)),
    ("personal", "The same with personal entries", ("last result",)),
    ("fetch", "Result fetched by {streams:,} pages", ("last result",)),
    ("inbox", "{streams:,} pages list their inbox", ("last list",)),
    ("fanout", "Fan-out to {streams:,} streams", ("fan-out",)),
    ("acks", "Until every ack is committed", ("all acks", "fan-out")),
    ("state", "A state write to {streams:,} followers", ("fan-out",)),
    ("storm", "Reconnect storm of {streams:,} clients", ("storm",)),
    ("memory", "Memory per idle stream", ("memory per stream",)),
    ("latency", "One event, call to client", ("call to client",)),
    ("throughput", "Sustained events (more is better)", ("sustained",)),
    ("scale", "Fan-out time per recipient", ("time per recipient",)),
    ("history", "With {history_rows:,} inbox rows", ()),
    ("soak", "Live poll, publish to last client", ("publish to last client",)),
)


def draw_bars(axes: Axes, shown: Sequence[Series]) -> None:
    shown = sorted(shown, key=lambda series: -series.median)
    several = len({series.measure for series in shown}) > 1
    for place, series in enumerate(shown):
        low, high = (percentile(series.samples, percent) for percent in (25, 75))
        ours = series.subject in ("restante", BUSY) or series.subject[0].isdigit()
        axes.barh(place, series.median, color=OURS if ours else OTHERS, height=0.65)
        axes.plot([low, high], [place, place], color="black", linewidth=1)
        axes.text(max(high, series.median), place, f" {number(series.median)}", va="center")
    names = [NAMES.get(s.subject, s.subject) + (f"\n{s.measure}" if several else "") for s in shown]
    axes.set_yticks(range(len(shown)), names)
    axes.set_xlabel(shown[0].unit)
    axes.margins(x=0.18)


def draw_history(axes: Axes, result: Result) -> None:
    full = [series for series in reversed(result.series) if series.subject == "full"]
    ratios = [ratio(series, result.find(series.measure, "empty")) or 0 for series in full]
    bars = axes.barh([series.measure for series in full], ratios, color=OURS, height=0.65)
    axes.bar_label(bars, fmt=" %.2f")
    axes.set_xlabel("× an empty database")
    axes.margins(x=0.18)


def draw_polls(axes: Axes, series: Series, poll_seconds: float) -> None:
    minutes = [poll * poll_seconds / 60 for poll in range(len(series.samples))]
    axes.plot(minutes, series.samples, "o-", color=OURS, markersize=3)
    axes.set(xlabel="minutes", ylabel=series.unit, ylim=(0, max(series.samples) * 1.1))


def draw(results: Sequence[Result], path: Path) -> None:
    panels = []
    for scenario, title, measures in PANELS:
        for result in results:
            shown = [series for series in result.series if series.measure in measures]
            if result.scenario == scenario and (shown or not measures):
                panels.append((result, title, shown))
    columns = max(1, min(3, len(panels)))
    rows = max(1, math.ceil(len(panels) / columns))
    figure = Figure(figsize=(max(7, 4.7 * columns), 2.8 * rows + 0.5), layout="constrained")
    for place, (result, title, shown) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        options = result.options
        title = title.format(streams=options.streams, history_rows=options.history_rows)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        if result.scenario == "history":
            draw_history(axes, result)
        elif result.scenario == "soak":
            draw_polls(axes, shown[0], options.poll_seconds)
        else:
            draw_bars(axes, shown)
    hardware = "; ".join(sorted({result.hardware for result in results}))
    figure.supxlabel(f"Bars are medians; lines span the middle half.\n{hardware}", fontsize=9)
    figure.savefig(path, dpi=110)
