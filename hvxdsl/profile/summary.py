"""A profile as a table of loops, for the terminal and for the top of the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hvxdsl.profile.report import LoopReport, Report, RoutineReport, TensorReport

# A hot loop is an innermost one that takes at least this share of the cycles.
HOT_SHARE = 0.02
# Loops and routines under this share are folded into one row.
FOLD_SHARE = 0.01
# Each column's heading, and what it means.
COLUMNS = {
    "loop": "The line of its k.range, or its address",
    "share": "Of all cycles, with its inner loops",
    "trips": "Passes through the machine code, over the whole call",
    "unroll": "Iterations of the source's loop in one trip",
    "cycles/trip": "In the core, with stalls",
    "bound": "The fewest cycles a trip in which its instructions could issue",
    "set by": "The resource that sets the bound",
    "stalls": "Cycles a trip spent waiting for a result",
    "memory": "Cycles a trip spent waiting for memory, on top of those in the core",
    "bound by": "A pipe, the latency of results and of memory, or the bandwidth of memory",
    "live V/R": "The most vector and scalar registers in use, of 32 each",
}
TEXT_COLUMNS = ("loop", "set by", "bound by")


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
        figure(loop.memory_cycles / loop.trips),
        loop.bound_by,
        f"{loop.live_vectors}/{loop.live_scalars}",
    ]


class Row(NamedTuple):
    """A loop's row has every cell. That of a routine, or of what is folded, has a name and a share."""

    depth: int
    cells: list[str]
    share: float
    loop: LoopReport | None = None


def rows(report: Report, least: float = FOLD_SHARE) -> Iterator[Row]:
    """The routines and their loops, hottest first."""

    def heading(depth: int, text: str, cycles: int) -> Row:
        share = cycles / report.thread_cycles
        return Row(depth, [text, f"{share:.1%}", *[""] * (len(COLUMNS) - 2)], share)

    def folded(depth: int, cold: Sequence[LoopReport | RoutineReport], noun: str) -> Iterator[Row]:
        if (cycles := sum(each.cycles for each in cold)) >= report.thread_cycles * least / 10 and cold:
            yield heading(depth, f"({len(cold)} more {noun}{'s' * (len(cold) > 1)})", cycles)

    def of_loops(depth: int, loops: Sequence[LoopReport]) -> Iterator[Row]:
        for loop in sorted(loops, key=lambda each: -each.cycles):
            if report.share(loop) >= least:
                yield Row(depth, cells(report, loop), report.share(loop), loop)
                yield from of_loops(depth + 1, loop.inner)
        yield from folded(depth, [loop for loop in loops if report.share(loop) < least], "loop")

    hot = [each for each in report.routines if each.cycles >= report.thread_cycles * least]
    for routine in hot:
        if len(hot) > 1:
            calls = f", {routine.calls:,} calls" if routine.calls > 1 else ""
            yield heading(0, routine.name + calls, routine.cycles)
        yield from of_loops(len(hot) > 1, routine.loops)
    yield from folded(0, [each for each in report.routines if each not in hot and each.loops], "routine")


def totals(report: Report) -> str:
    parts = [
        f"{report.cycles:,} modelled cycles",
        f"{report.core_cycles:,} in the core",
        f"{report.packets:,} packets",
    ]
    if report.thread_cycles > report.cycles:
        parts.insert(2, f"{report.thread_cycles:,} over all threads")
    if report.miss_bytes is not None:
        parts.append(f"{report.miss_bytes:,} bytes of misses in L2")
    return ", ".join(parts)


def waits(tensors: Sequence[TensorReport], cycles: int) -> str:
    """For the tensors that take a share of the cycles that is worth showing."""
    parts = [
        f"{each.name} {each.memory_cycles / cycles:.1%} "
        f"({'bandwidth' if 2 * each.bandwidth_cycles > each.memory_cycles else 'latency'})"
        for each in tensors
        if each.memory_cycles >= FOLD_SHARE * cycles
    ]
    return "waits for memory: " + ", ".join(parts) if parts else ""


def render_text(report: Report, least: float = FOLD_SHARE) -> str:
    texts = [
        list(COLUMNS),
        *(["  " * row.depth + row.cells[0], *row.cells[1:]] for row in rows(report, least)),
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    table = [
        "  ".join(
            cell.ljust(width) if heading in TEXT_COLUMNS else cell.rjust(width)
            for heading, cell, width in zip(COLUMNS, row, widths, strict=True)
        ).rstrip()
        for row in texts
    ]
    lines = [f"{report.name}: {totals(report)}", "", *(table if report.loops else ["It ran no loops."])]
    if memory := waits(report.tensors, report.thread_cycles):
        lines += ["", memory]
    lines += [f"note: {note}" for note in report.notes]
    # File names come from the library, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
