"""The cycle model against eleven loops that were timed on an SM8550: `python -m benchmarks.phone_loops`.

The times are those that MansfieldPlumbing/Kokoro-Hexagon published, for one thread at 1401.6 MHz. The loops
here are our own, with the same mix of instructions, dependences and addresses: one instruction in a packet,
and loops in software. The chip's constants were fitted to loops 1 to 9. Loops 10 and 11 were held out.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table

from hvxdsl.asm import assemble
from hvxdsl.isa import Target
from hvxdsl.sim import CallResult, Machine

VECTOR, BLOCK, TILE = 128, 2048, 8192
ROW_VECTORS, CHANNELS = 241, 128
Lines = list[str]
_labels = itertools.count()

# r0 to r3 are the tensors, r4 to r7 walk them, and r8 to r10 count. v24 to v31 hold constants.
# r11 to r14 are counts of shifts.
SET_UP = ["r11 = #8", "r12 = #24", "r13 = #15", "r14 = #4"]


def loop(counter: str, trips: int, body: Lines) -> Lines:
    top = f".L{next(_labels)}"
    closing = [f"{counter} = add({counter},#-1)", f"p0 = cmp.gtu({counter},#0)", f"if (p0) jump:nt {top}"]
    return [f"{counter} = ##{trips}", f"{top}:", *body, *closing]


def tiled(tensors: int, tiles: int, vector: Lines, *, unrolled: bool) -> Lines:
    """A block of every tile, then the next block: runs of 2 KB at a stride of 8 KB."""
    walkers = [f"r{4 + n}" for n in range(tensors)]
    vector = [*vector, *(f"{each} = add({each},#{VECTOR})" for each in walkers)]
    block = vector * (BLOCK // VECTOR) if unrolled else loop("r10", BLOCK // VECTOR, vector)
    down = loop("r9", tiles, [*block, *(f"{each} = add({each},#{TILE - BLOCK})" for each in walkers)])
    starts = [f"{each} = r{n}" for n, each in enumerate(walkers)]
    return loop(
        "r8", TILE // BLOCK, [*starts, *down, *(f"r{n} = add(r{n},#{BLOCK})" for n in range(tensors))]
    )


def chain(v: str, steps: str) -> Lines:
    """Each step uses the result of the one before."""
    forms = {
        "mul": "{0}.w = vmpyie({0}.w,v24.uh)",
        "add": "{0}.w = vadd({0}.w,v25.w)",
        "asr": "{0}.w = vasr({0}.w,r13)",
        "asl": "{0}.w = vasl({0}.w,r11)",
        "and": "{0} = vand({0},v26)",
        "max": "{0}.w = vmax({0}.w,v27.w)",
        "min": "{0}.w = vmin({0}.w,v28.w)",
    }
    return [forms[step].format(v) for step in steps.split()]


LOAD = "v0 = vmem(r4+#0)"
UNPACK = ["v1.uw = vlsr(v0.uw,r11)", "v1 = vand(v1,v26)", "v2.uw = vlsr(v0.uw,r12)"]
HALVES = ("v1", "v2")


def joined(pointer: str) -> Lines:
    return ["v1 = vor(v1,v2)", f"vmem({pointer}+#0) = v1"]


def affine_steps() -> Lines:
    return [line for half in HALVES for line in chain(half, "mul add asr max min")]


def snake_steps() -> Iterator[str]:
    """A phase, a table of 256 entries in 16 parts for both ends of a segment, and an interpolation."""
    for half in HALVES:
        yield f"v3.w = vmpyie({half}.w,v24.uh)"
        yield from chain("v3", "add asr and")
        yield from ["v4 = vand(v3,v29)", "v5.uw = vlsr(v3.uw,r11)", "v5 = vand(v5,v26)"]
        yield from ["v6.w = vadd(v5.w,v25.w)", "v6 = vand(v6,v26)", "v7 = vor(v3,v29)"]
        for part in range(16):
            yield f"r6 = #{part}"
            for pair, index in (("v9:8", "v5"), ("v11:10", "v6")):
                yield f"{pair}.h {'|=' if part else '='} vlut16({index}.b,v30.h,r6)"
        yield from ["v12.w = vsub(v10.w,v8.w)", "v12.w = vmpyie(v12.w,v4.uh)", "v12.w = vasr(v12.w,r11)"]
        yield "v12.w = vadd(v12.w,v8.w)"
        yield from chain("v12", "mul asr")
        yield f"{half}.w = vadd(v12.w,{half}.w)"
        yield from chain(half, "mul add asr max min and asl")


def residual() -> Iterator[str]:
    yield from [LOAD, "v3 = vmem(r5+#0)"]
    for half, count in zip(HALVES, ("r11", "r12"), strict=True):
        for target, source in ((half, "v0"), ("v4", "v3")):
            yield from [f"{target}.uw = vlsr({source}.uw,{count})", *chain(target, "and")]
        yield from [*chain(half, "mul"), *chain("v4", "mul"), f"{half}.w = vadd({half}.w,v4.w)"]
        yield from chain(half, "add asr max min asl")
    yield from joined("r6")


def mean_of_three() -> Iterator[str]:
    yield from [LOAD, "v3 = vmem(r5+#0)", "v5 = vmem(r6+#0)"]
    for half, count in zip(HALVES, ("r11", "r12"), strict=True):
        for target, source in ((half, "v0"), ("v4", "v3"), ("v6", "v5")):
            yield from [f"{target}.uw = vlsr({source}.uw,{count})", *chain(target, "and mul")]
        yield from [f"{half}.w = vadd({half}.w,v4.w)", f"{half}.w = vadd({half}.w,v6.w)"]
        yield from chain(half, "add asr max min asl")
    yield from joined("r7")


MOMENTS = [
    LOAD,
    *UNPACK,
    *(f"v20.w = vadd(v20.w,{half}.w)" for half in HALVES),
    *(f"{half}.w = vmpyie({half}.w,{half}.uh)" for half in HALVES),
    *(f"v21.w = vadd(v21.w,{half}.w)" for half in HALVES),
]
AFFINE = [LOAD, *UNPACK, *affine_steps(), *chain("v1", "and"), *chain("v2", "asl"), *joined("r5")]
ADAIN_SNAKE = [LOAD, *UNPACK, *affine_steps(), *snake_steps(), *joined("r5")]
SNAKE = [LOAD, "v1.w = vasl(v0.w,r11)", *chain("v1", "asr"), "v2.w = vasr(v0.w,r12)"]
SNAKE += [*snake_steps(), *joined("r5")]


def searches() -> Lines:
    """For each channel a square root and two quotients, a bit at a time. `statistics` gives the numbers."""

    def search(steps: int, factor: str) -> Lines:
        top, skip = (f".L{next(_labels)}" for _ in range(2))
        start = ["r5:4 = memd(r0++#8)", "r14 = memw(r0++#8)", "r11 = #0", f"r13 = ##{1 << steps - 1}"]
        trial = ["r12 = or(r11,r13)", f"r7:6 = mpyu(r12,{factor})", "p0 = cmp.gtu(r7:6,r5:4)"]
        keep = [f"if (p0) jump:nt {skip}", "r11 = r12", f"{skip}:"]
        closing = ["r13 = lsr(r13,#1)", "p0 = cmp.gtu(r13,#0)", f"if (p0) jump:nt {top}"]
        return [*start, f"{top}:", *trial, *keep, *closing]

    return loop("r8", 18 * CHANNELS, [*search(32, "r12"), *search(31, "r14"), *search(31, "r14")])


def statistics() -> NDArray[np.uint64]:
    """The phone's numbers were not published. These are a likely deviation, gain and mean of bytes.

    Their leading zeros matter, since only the bits below those are hard to predict.
    """
    rng, frames, count = np.random.default_rng(0), 7808, 18 * CHANNELS
    root, gain, mean = (
        frames * rng.uniform(5, 40, count),
        rng.uniform(0.5, 2, count),
        rng.normal(128, 10, count),
    )
    pairs = [root**2, root, 65536 * gain * root, root, 65536 * mean * frames, np.full(count, frames)]
    return np.stack(pairs, axis=1).astype(np.uint64).reshape(-1)


def float_chain(interleaved: int) -> Lines:
    """[128][7712] floats times a mask row that every channel reads."""

    def group(count: int) -> Iterator[str]:
        for n in range(count):
            yield from [f"v{n} = vmem(r0++#1)", f"v{8 + n} = vmem(r5++#1)"]
        for step, n in itertools.product(
            ["mul", "mul", "add", "mul", "mul", "mul", "add", "mul", "mul", "add", "mask"], range(count)
        ):
            other = f"v{8 + n}" if step == "mask" else "v24"
            yield f"v{n}.sf = {'vadd' if step == 'add' else 'vmpy'}(v{n}.sf,{other}.sf)"
        yield from (f"vmem(r2++#1) = v{n}" for n in range(count))

    groups, rest = divmod(ROW_VECTORS, interleaved)
    return loop("r8", CHANNELS, ["r5 = r1", *loop("r9", groups, [*group(interleaved)]), *group(rest)])


class Point(NamedTuple):
    name: str
    in_vtcm: bool
    code: Callable[[], Lines]
    # The phone ran the loop so many times, each on data that had left L2.
    passes: int
    phone_ms: float
    goal: float


def _tiled(tensors: int, vector: Lines, tiles: int = 244, *, unrolled: bool = True) -> Callable[[], Lines]:
    return lambda: tiled(tensors, tiles, vector, unrolled=unrolled)


POINTS = (
    Point("Integer AdaIN and Snake", True, _tiled(2, ADAIN_SNAKE, 274, unrolled=False), 18, 68.35, 0.1),
    Point("Residual add", True, _tiled(3, [*residual()]), 9, 6.57, 0.1),
    Point("Moments", True, _tiled(1, MOMENTS), 16, 4.20, 0.1),
    Point("Mean of three", True, _tiled(4, [*mean_of_three()]), 1, 1.08, 0.1),
    Point("Scalar root and divide", True, searches, 1, 2.43, 0.1),
    Point("Moments", False, _tiled(1, MOMENTS), 18, 37.13, 0.25),
    Point("Mean of three", False, _tiled(4, [*mean_of_three()]), 1, 6.51, 0.25),
    Point("Integer affine", False, _tiled(2, AFFINE), 18, 75.28, 0.25),
    Point("Integer Snake", False, _tiled(2, SNAKE, unrolled=False), 18, 142.21, 0.25),
    Point("f32 chain, 2 interleaved", False, lambda: float_chain(2), 1, 4.178, 0.25),
    Point("f32 chain, 8 interleaved", False, lambda: float_chain(8), 1, 1.704, 0.25),
)


def run(point: Point) -> tuple[CallResult, float]:
    """One pass, and the milliseconds of all."""
    code = assemble("\n".join([*SET_UP, *point.code(), "jumpr r31"]), Target(ieee_fp=True)).text
    with Machine(ieee_fp="zeros") as machine:
        tensors = [machine.allocate(4 << 20, vtcm=point.in_vtcm) for _ in range(4)]
        numbers = statistics()
        tensors[0].bytes.view("<u8")[: len(numbers)] = numbers
        result = machine.call(machine.load_code(code).base, *tensors)
        return result, 1e3 * point.passes * result.cycles / machine.chip.hertz


def main() -> int:
    table = Table("#", "Loop", "Data", "Phone, ms", "Model, ms", "Error", "Goal", "Core alone, ms")
    missed = False
    for number, point in enumerate(POINTS, 1):
        result, modelled = run(point)
        error, core = modelled / point.phone_ms - 1, modelled * result.core_cycles / result.cycles
        missed |= abs(error) > point.goal
        figures = f"{point.phone_ms:.2f}", f"{modelled:.2f}", f"{error:+.1%}", f"{point.goal:.0%}"
        table.add_row(str(number), point.name, "on chip" if point.in_vtcm else "DDR", *figures, f"{core:.2f}")
    Console(width=120).print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
