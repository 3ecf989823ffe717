"""A profile as one HTML page: each loop's packets laid out by pipe, beside the source."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from string import Template
from typing import TYPE_CHECKING

from hvxdsl.errors import Location
from hvxdsl.isa import Instruction
from hvxdsl.isa.form import MULTIPLY0, MULTIPLY1, PERMUTE, SHIFT
from hvxdsl.profile import summary
from hvxdsl.profile.flame import render_flame
from hvxdsl.profile.timeline import render_timeline

if TYPE_CHECKING:
    from hvxdsl.profile.report import LoopReport, PacketReport, Report

PIPES = {PERMUTE: "permute", SHIFT: "shift", MULTIPLY0: "multiply 0", MULTIPLY1: "multiply 1"}
_ALL_PIPES = sum(PIPES)
_CONTEXT_LINES = 3


def assign_pipes(instructions: Sequence[Instruction], taken: int = 0) -> list[int] | None:
    """A mask of pipes for each instruction, such that none overlap."""
    if not instructions:
        return []
    for choice in instructions[0].form.pipes or (0,):
        if not choice & taken and (rest := assign_pipes(instructions[1:], taken | choice)) is not None:
            return [choice & _ALL_PIPES, *rest]
    return None


def render_page(report: Report) -> str:
    return _Page(report).render()


class _Page:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.packets = [*report.outside_loops, *(each for _, loop in report.walk() for each in loop.packets)]
        places = [place for each in self.packets for place in each.locations]
        places += [loop.location for _, loop in report.walk()]
        self.places = {place for place in places if place}
        self.files = sorted({place.file for place in self.places})

    def render(self) -> str:
        template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        shown = [row.loop for row in summary.rows(self.report) if row.loop]
        addresses = {loop.address for loop in shown}
        cold = [self.loop_section(loop) for _, loop in self.report.walk() if loop.address not in addresses]
        sections = [self.loop_section(loop) for loop in shown]
        if cold:
            title = f"{len(cold)} more, each under {summary.FOLD_SHARE:.0%}"
            sections.append(
                f'<details class="cold"><summary><b>{title}</b></summary>{"".join(cold)}</details>'
            )
        sections.append(self.section("outside", "Outside the loops", "", self.report.outside_loops, False))
        return Template(template).substitute(
            name=escape(self.report.name),
            totals=escape(summary.totals(self.report)),
            notes="".join(f'<p class="note">{escape(note)}</p>' for note in self.report.notes),
            waits=escape(summary.waits(self.report.tensors, self.report.thread_cycles)),
            timeline=render_timeline(self.report),
            flame=render_flame(self.report),
            loops="\n".join(self.loop_table()),
            source="\n".join(line for file in self.files for line in self.source(file)),
            packets="\n".join(sections),
        )

    def key(self, place: Location | None) -> str:
        return f' data-line="{self.files.index(place.file)}-{place.line}"' if place else ""

    def loop_table(self) -> Iterator[str]:
        classes = ["text" if heading in summary.TEXT_COLUMNS else "number" for heading in summary.COLUMNS]
        headings = zip(classes, summary.COLUMNS.items(), strict=True)
        yield "<tr>"
        yield from (
            f'<th class="{kind}" title="{escape(hint)}">{text}</th>' for kind, (text, hint) in headings
        )
        yield "</tr>"
        for depth, cells, share, loop in summary.rows(self.report):
            name, *figures = map(escape, cells)
            link = f'<a href="#at{loop.address:x}">{name}</a>' if loop else name
            yield f'<tr{self.key(loop.location if loop else None)}><td class="text bar" {_bar(share)}>'
            yield f'<span style="margin-left:{depth:d}em">{link}</span></td>'
            yield from (
                f'<td class="{kind}">{cell}</td>' for kind, cell in zip(classes[1:], figures, strict=True)
            )
            yield "</tr>"

    def source(self, file: str) -> Iterator[str]:
        """The lines that ran and those around them. A library names its own files, so only Python is read."""
        text = linecache.getlines(file) if file.endswith(".py") and os.path.isfile(file) else []
        cycles: dict[int, float] = defaultdict(float)
        for each in self.packets:
            for place in each.locations:
                if place and place.file == file:
                    cycles[place.line] += each.cycles / len(each.locations)
        ran = {place.line for place in self.places if place.file == file}
        nearby = {line + offset for line in ran for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        shown = ran | {line for line in nearby if 1 <= line <= len(text)}
        yield f"<h2>{escape(os.path.basename(file))}{'' if text else ' (not found)'}</h2><table>"
        for line in sorted(shown):
            share = cycles[line] / self.report.thread_cycles
            code = text[line - 1].expandtabs(4).rstrip() if 1 <= line <= len(text) else ""
            indent = len(code) - len(code.lstrip())
            gap = "" if line - 1 in shown else ' class="gap"'
            yield (
                f'<tr{self.key(Location(file, line))}{gap}><td class="number quiet">{line}</td>'
                f'<td class="number bar" {_bar(share)}>{f"{share:.0%}" if share >= 0.005 else ""}</td>'
                f'<td class="code" style="--indent:{indent}ch">{escape(code.lstrip())}</td></tr>'
            )
        yield "</table>"

    def loop_section(self, loop: LoopReport) -> str:
        share = self.report.share(loop)
        facts = (
            f"{share:.1%} of all cycles; {summary.figure(loop.cycles_per_trip)} a trip, against a bound of "
            f"{summary.figure(loop.bound_per_trip)} set by {loop.resource}"
        )
        if waits := summary.waits(loop.tensors, loop.cycles):
            facts += f"; {waits}"
        title = f"{loop.name}, around its inner loops" if loop.inner else loop.name
        return self.section(
            f"at{loop.address:x}", title, facts, loop.packets, share >= summary.HOT_SHARE and not loop.inner
        )

    def section(
        self, anchor: str, title: str, facts: str, packets: Sequence[PacketReport], is_open: bool
    ) -> str:
        headings = "".join(f'<th class="pipe">{name}</th>' for name in (*PIPES.values(), "no pipe"))
        return (
            f'<details id="{anchor}"{" open" if is_open else ""}>'
            f'<summary><b>{escape(title)}</b> <span class="quiet">{escape(facts)}</span></summary>'
            f'<div class="scroll"><table class="packets"><tr><th class="text">address</th>{headings}'
            '<th class="number">cycles</th><th class="number">memory</th>'
            '<th class="number">live V</th></tr>\n'
            + "\n".join(map(self.packet_row, packets))
            + "</table></div></details>"
        )

    def packet_row(self, each: PacketReport) -> str:
        instructions = each.packet.instructions
        masks = assign_pipes(instructions) or [0] * len(instructions)
        keys, texts = (
            [self.key(place) for place in each.locations],
            [escape(str(one)) for one in instructions],
        )
        cells = []
        for pipe, name in PIPES.items():
            holder = next((index for index, mask in enumerate(masks) if mask & pipe), None)
            if holder is None:
                cells.append('<td class="idle"></td>')
            elif not masks[holder] & (pipe - 1):
                # An instruction that any pipe could run is shown in one that is free.
                kind = "anywhere" if len(instructions[holder].form.pipes) == len(PIPES) else name.split()[0]
                span = masks[holder].bit_count()
                cells.append(f'<td class="{kind}" colspan="{span}"{keys[holder]}>{texts[holder]}</td>')
        rest = "".join(
            f"<div{keys[index]}>{texts[index]}</div>" for index, mask in enumerate(masks) if not mask
        )
        stalls, waits = each.stall_cycles / each.executions, each.memory_cycles / each.executions
        stalled = f' stalled" title="{stalls:.1f} of them stalls' if stalls >= 0.05 else ""
        return (
            f'<tr><td class="quiet" title="ran {each.executions:,} times">'
            f"{each.address:x}</td>{''.join(cells)}<td>{rest}</td>"
            f'<td class="number{stalled}">{(each.cycles - each.memory_cycles) / each.executions:.1f}</td>'
            f'<td class="number waits">{f"{waits:.1f}" if waits >= 0.05 else ""}</td>'
            f'<td class="number quiet">{each.live_vectors}</td></tr>'
        )


def _bar(share: float) -> str:
    return f'style="--share:{share:.1%}"'
