"""A profile as a table of loops, for the terminal and for the top of the page."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hvxdsl.profile.report import LoopReport, Report

# A hot loop is an innermost one that takes at least this share of the cycles.
HOT_SHARE = 0.02
# Each column's heading, and what it means.
COLUMNS = {
    "loop": "The line of its k.range, or its address",
    "share": "Of all cycles, with its inner loops",
    "trips": "Passes through the machine code, over the whole call",
    "unroll": "Iterations of the source's loop in one trip",
    "cycles/trip": "Modelled, with stalls",
    "bound": "The fewest cycles a trip in which its instructions could issue",
    "set by": "The resource that sets the bound",
    "stalls": "Cycles a trip spent waiting for a result",
    "live V/R": "The most vector and scalar registers in use, of 32 each",
}
TEXT_COLUMNS = ("loop", "set by")


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 1000 else f"{number:.1f}"


def cells(report: Report, loop: LoopReport) -> list[str]:
    return [
        loop.name,
        f"{report.share(loop):.1%}",
        f"{loop.trips:,}",
        str(loop.iterations_per_trip),
        figure(loop.cycles_per_trip),
        figure(loop.bound_per_trip),
        loop.resource,
        figure(loop.stall_cycles / loop.trips),
        f"{loop.live_vectors}/{loop.live_scalars}",
    ]


def totals(report: Report) -> str:
    parts = [f"{report.cycles:,} modelled cycles", f"{report.packets:,} packets"]
    if report.thread_cycles > report.cycles:
        parts.insert(1, f"{report.thread_cycles:,} over all threads")
    if report.miss_bytes is not None:
        parts.append(f"{report.miss_bytes:,} bytes of misses in a cold 512 KiB cache")
    return ", ".join(parts)


def render_text(report: Report) -> str:
    rows = [list(COLUMNS)]
    for depth, loop in report.walk():
        name, *figures = cells(report, loop)
        rows.append(["  " * depth + name, *figures])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join(
            cell.ljust(width) if heading in TEXT_COLUMNS else cell.rjust(width)
            for heading, cell, width in zip(COLUMNS, row, widths, strict=True)
        )
        for row in rows
    ]
    lines = [f"{report.name}: {totals(report)}", "", *(table if report.loops else ["It ran no loops."])]
    lines += [f"note: {note}" for note in report.notes]
    # File names come from the library, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
