"""Where a model's modelled cycles go, step by step, against each step's bound."""

from __future__ import annotations

import contextlib
import html
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import hvxdsl as hx
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Fixed, Op, form_named
from hvxdsl.fastrpc import load
from hvxdsl.graph import report, sizes
from hvxdsl.graph.costs import bounds_of, multiply_adds
from hvxdsl.graph.driver import Plan
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.memory import Memory
from hvxdsl.graph.nodes import Array
from hvxdsl.graph.sizes import Symbol
from hvxdsl.graph.storage import Storage
from hvxdsl.skel import Options

if TYPE_CHECKING:
    from hvxdsl.graph.verification import Waiting

_UPCYCLELO = 14
_TIMES, _SIZES = "hvx_times", "hvx_sizes"
_MOST_SHOWN = 25


@dataclass(frozen=True)
class Row:
    node: str
    nodes: list[int]
    anchor: str
    kind: str
    shape: list[int]
    cycles: int
    bound: int
    bound_by: str
    multiply_adds: int


@dataclass(frozen=True)
class ModelReport:
    cycles: int
    core_cycles: int
    threads: int
    steps: list[Row]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _line(self, cycles: int, bound: int, what: str) -> str:
        return (
            f"{cycles:>13,} {cycles / self.cycles:>6.1%} {bound:>13,} {bound / max(cycles, 1):>8.0%}  {what}"
        )

    def text(self, most: int | None) -> str:
        kinds = defaultdict(list)
        for row in self.steps:
            kinds[row.anchor].append(row)
        totals = [
            (sum(r.cycles for r in rows), sum(r.bound for r in rows), f"{kind} ({len(rows)})")
            for kind, rows in kinds.items()
        ]
        longest = sorted(self.steps, key=lambda row: -row.cycles)[:most]
        work, heading = (
            sum(row.multiply_adds for row in self.steps),
            f"{'cycles':>13} {'share':>6} {'bound':>13} {'reached':>8}  ",
        )
        return "\n".join(
            [
                f"{self.cycles:,} modelled cycles, or {self.core_cycles:,} with free memory",
                f"{work:,} multiply-adds: {work / self.cycles:.1f} a cycle",
                f"\n{heading}kind (steps)",
                *(self._line(*each) for each in sorted(totals, reverse=True)[:most]),
                f"\n{heading}the {len(longest)} longest of {len(self.steps)} steps",
                *(
                    self._line(row.cycles, row.bound, f"{row.node} {row.shape}: {row.kind} ({row.bound_by})")
                    for row in longest
                ),
            ]
        )

    def __str__(self) -> str:
        return self.text(_MOST_SHOWN)

    def page(self) -> str:
        head = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>hvx profile</title>'
        return f"{head}\n<pre>{html.escape(self.text(None))}</pre>\n"


@hx.function
def _stamp(k: hx.Builder, times: hx.Tensor, index: hx.Scalar) -> None:
    """A routine of its own, so that nothing is scheduled across it."""
    (count,) = k._recorder.add(Op(form_named("A2_tfrcrr"), (Value("R"),), (Fixed(_UPCYCLELO),), None))
    times[index] = hx.Scalar(k._recorder, hx.u32, [Linear.of(count)])


def profile_model(
    plan: Plan,
    options: Options,
    inputs: Mapping[str, Array],
    waiting: Waiting = lambda text: contextlib.nullcontext(),
) -> ModelReport:
    """It builds the model with a reading of the cycle counter after each step."""
    steps, symbols = plan.steps, [each for each in plan.items if isinstance(each, Symbol)]
    numbers: dict[Step | None, Any] = {step: number for number, step in enumerate((None, *steps))}
    storages: list[Storage] = []

    def observe(memory: Memory, step: Step | None) -> None:
        k, storages[:] = memory.k, [memory.storage]
        times = memory.once(_TIMES, lambda: k.output(_TIMES, hx.u32, (len(numbers),)))
        _stamp(k, times, numbers[step])
        if symbols and step is steps[-1]:
            values = k.output(_SIZES, hx.i32, (len(symbols),))
            for at, symbol in enumerate(symbols):
                values[at] = memory.symbols.get(symbol, 0)

    library = plan.build(None, options, observe)
    with waiting("Simulating"), load(library) as dsp:
        results, last = dsp(**inputs), dsp.last
    actual = dict(zip(symbols, results.get(_SIZES, np.zeros(len(symbols), int)).tolist(), strict=True))
    members = defaultdict(list)
    for index, places in report.homes(plan.imported, steps).items():
        for number in places if index >= 0 else ():
            members[number].append(index)
    rows, bounds = [], [*bounds_of(steps, storages[0], options.threads, actual)]
    for number, (step, cycles) in enumerate(zip(steps, np.diff(results[_TIMES]).tolist(), strict=True)):
        work = int(sizes.evaluate(multiply_adds(step), actual))
        origin, shape = (
            step.nodes[0].origin,
            [int(sizes.evaluate(size, actual)) for size in step.result.shape],
        )
        subject = plan.imported.subject(origin) if origin >= 0 else "an input"
        names = report.anchor_of(step), report.kind_of(step)
        rows.append(Row(subject, sorted(members[number]), *names, shape, cycles, *bounds[number], work))
    assert last.cycles is not None and last.core_cycles is not None
    return ModelReport(last.cycles, last.core_cycles, options.threads, rows)
