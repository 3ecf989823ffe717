"""A profile as a timeline: a row for each thread, and one for each DMA engine that ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hvxdsl.profile.report import Report
    from hvxdsl.sim import Interval

_COLUMNS = 1000


def _bars(intervals: Iterable[Interval], cycles: int) -> Iterator[tuple[int, int, float]]:
    """Runs of columns, each with the share of their time that is covered. A model has too many to draw."""
    covered = [0.0] * (_COLUMNS + 1)
    for each in intervals:
        start, end = (time * _COLUMNS / cycles for time in (each.start, each.end))
        for column in range(int(start), int(end) + 1):
            covered[column] += min(end, column + 1) - max(start, column)
    first = 0
    for column in range(1, _COLUMNS + 1):
        share = round(covered[first], 1)
        if column == _COLUMNS or round(covered[column], 1) != share:
            if share:
                yield first, column - first, share
            first = column


def render_timeline(report: Report) -> str:
    """Nothing for one thread without copies."""
    rows: dict[tuple[int, bool], dict[str, list[Interval]]] = defaultdict(lambda: defaultdict(list))
    for each in report.intervals:
        rows[each.thread, each.activity == "dma"][each.activity].append(each)
    if len(rows) < 2:
        return ""
    threads = list(dict.fromkeys(thread for thread, _ in rows))
    lines = []
    for (thread, is_dma), activities in sorted(
        rows.items(), key=lambda row: (threads.index(row[0][0]), row[0][1])
    ):
        totals = {name: sum(each.end - each.start for each in spans) for name, spans in activities.items()}
        busy = (totals.get("dma", 0) + totals.get("run", 0) - totals.get("spin", 0)) / report.cycles
        rectangles = "".join(
            f'<rect class="{name}" x="{x}" width="{width}" height="1" opacity="{share}"/>'
            for name, spans in sorted(activities.items())
            for x, width, share in _bars(spans, report.cycles)
        )
        title = (
            "its DMA" if is_dma else f"worker {threads.index(thread)}" if thread != threads[0] else "caller"
        )
        lines.append(
            f'<tr><td class="text">{title}</td><td class="number">{busy:.0%}</td>'
            f'<td><svg viewBox="0 0 {_COLUMNS} 1" preserveAspectRatio="none">{rectangles}</svg></td></tr>'
        )
    legend = (
        '<span class="run">working</span> <span class="spin">spinning</span> <span class="dma">copying</span>'
    )
    return (
        f'<h2>Timeline <span class="quiet">of {report.cycles:,} cycles:</span> {legend}</h2>'
        f'<table class="timeline">{"".join(lines)}</table>'
    )
