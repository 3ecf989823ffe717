"""Plain loops against the resource bound of their unspilled instructions. Cycles are modelled, memory free.

Run it with `python -m benchmarks.scheduling [NAME...]`. It exits with 1 if a kernel is more than 15% over its
bound, or if -O2 is slower than -O1.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.plain_loops import LOOPS
from hvxdsl.compiler.packets.resources import resource_bound
from hvxdsl.fastrpc import load
from hvxdsl.isa import Form
from hvxdsl.kernels import SHIPPED
from hvxdsl.lang.kernel import Kernel
from hvxdsl.profile import Report, profile_library
from hvxdsl.verification import generate_inputs

ALLOWED_EXCESS = 0.15
_CYCLES_A_PACKET = 2
_COPIES = ("V6_vassign", "Y5_l2fetch")
_SP, _FP = 29, 30


def useful_instructions(report: Report) -> Counter[tuple[Form, bool]]:
    """Each vector instruction, load and store that ran, except copies and accesses to the stack."""
    packets = [*report.outside_loops, *(packet for _, loop in report.walk() for packet in loop.packets)]
    on_stack: set[object] = {_SP, _FP}
    counts: Counter[tuple[Form, bool]] = Counter()
    for packet in sorted(packets, key=lambda each: each.address):
        for instruction in packet.packet.instructions:
            form = instruction.form
            scalars = [
                (each, at)
                for each, at in zip(form.operands, instruction.values, strict=True)
                if each.file == "R"
            ]
            is_stack = any(operand.read and number in on_stack for operand, number in scalars)
            written = {number for operand, number in scalars if operand.written} - {_SP, _FP}
            on_stack = on_stack | written if is_stack and not form.loads else on_stack - written
            if (form.is_hvx or form.loads or form.stores) and not is_stack and form.name not in _COPIES:
                counts[form, False] += packet.executions
    return counts


@dataclass(frozen=True)
class Measure:
    cycles: int
    bound: float
    seconds: float
    notes: tuple[str, ...]


def measure(kernel: Kernel, opt: int) -> Measure:
    start = time.process_time()
    library = kernel.build(opt=opt)
    seconds = time.process_time() - start
    inputs = generate_inputs(kernel, library)
    report = profile_library(library, inputs)
    with load(library) as dsp:
        dsp(**inputs)
        cycles = dsp.last.core_cycles
    assert cycles is not None
    bound = resource_bound(useful_instructions(report))[0] * _CYCLES_A_PACKET
    return Measure(cycles, bound, seconds, report.notes)


def main(names: list[str]) -> int:
    os.environ["HVXDSL_CACHE"] = ""
    # On one core, no part of a build goes to another process, whose time would not count.
    if sys.platform == "linux":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print("| Loop | -O1 | -O2 | Bound | Over | Build | Notes |\n|---|---|---|---|---|---|---|")
    misses, ratios = [], []
    for name in names or LOOPS:
        plain, best = measure(LOOPS[name], 1), measure(LOOPS[name], 2)
        # Constants that are made again inside a loop would raise the bound of that build.
        bound = min(plain.bound, best.bound)
        ratios.append(best.cycles / bound)
        misses += [name] * (ratios[-1] > 1 + ALLOWED_EXCESS or best.cycles > plain.cycles)
        print(
            f"| {name} | {plain.cycles:,} | {best.cycles:,} | {bound:,.0f} | {ratios[-1] - 1:.0%} "
            f"| {best.seconds:.2f} s | {len(best.notes)} |",
            flush=True,
        )
    start = time.process_time()
    SHIPPED["r0sub0"].build()
    print(f"\nFor scale, r0sub0 builds in {time.process_time() - start:.2f} s.")
    print(f"Geometric mean: {statistics.geometric_mean(ratios) - 1:.1%} over.")
    print(f"Missed: {', '.join(misses)}" if misses else "Every loop is within 15%.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
