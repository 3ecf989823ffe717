"""The `l2fetch` that the compiler gives to loops."""

import random

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks.streaming import LOOPS
from hvxdsl.compiler.ir.boxes import LINE_BYTES, REQUEST_BYTES, Box, united
from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.sim import Chip
from hvxdsl.verification import generate_inputs
from tests.lang.running import edgy


def bytes_of(boxes):
    rows = [
        (box.start.known + row * box.stride.known, box.width) for box in boxes for row in range(box.height)
    ]
    return {start + at for start, width in rows for at in range(0, width, 32)}


@pytest.mark.parametrize("seed", range(40))
def test_boxes_cover_what_is_read_and_little_else(seed):
    rng = random.Random(seed)
    pitch = rng.choice([128, 384, 1024, 4096, 70_016])
    boxes = [Box(Linear(rng.randrange(5) * pitch + rng.randrange(2) * 128), 128) for _ in range(6)]
    wanted = bytes_of(boxes)
    for _ in range(2):
        step, count = rng.choice([-pitch, pitch, 3 * pitch, 128, -128, 256, 32]), rng.randint(1, 20)
        wanted = {each + step * index for each in wanted for index in range(count)}
        boxes = [each for box in united(boxes) for each in box.swept(Linear(step), count)]
    requests = [each for box in boxes for each in box.requests()]
    assert all(each.size <= REQUEST_BYTES and each.stride.known <= 0xFFFF for each in requests)
    assert wanted <= bytes_of(requests)
    assert all(not wanted.isdisjoint(range(each - LINE_BYTES, each + 1, 32)) for each in bytes_of(requests))


@pytest.mark.parametrize(
    "name",
    [
        "sum_of_1",
        "sum_of_3",
        "rows_of_up_to_1000",
        "backwards",
        "down_columns",
        "row_by_row",
        "search",
        "starts_of_rows",
    ],
)
def test_a_plain_loop_keeps_ddr_busy(name):
    def slowdown(opt):
        library = LOOPS[name].build(opt=opt)
        inputs = generate_inputs(LOOPS[name], library)
        with hx.load(library) as dsp:
            dsp(**inputs)
            reading = sum(each.nbytes for each in inputs.values()) / Chip.load().read_bandwidth
            return dsp.last.cycles / max(reading, dsp.last.core_cycles)

    assert slowdown(2) < 1.2 < slowdown(0)


@pytest.mark.parametrize("inputs", [1, 3])
def test_strips_are_right_at_any_length_and_fetch_nothing_outside(inputs):
    @hx.kernel
    def kernel(k):
        rows, columns = k.dim("rows", 40), k.dim("columns", 20_000)
        terms = [k.input(f"x{index}", hx.i32, (rows, columns)) for index in range(inputs)]
        y, z = k.output("y", hx.i32, (rows, columns)), k.output("z", hx.i32, columns)
        total = k.var(hx.i32)
        for r in k.range(rows):
            for t in k.range(0, columns, 32):
                total += sum(each.vector[r, t] for each in terms)
                y.vector[r, t] = total
        for t in k.range(0, columns, 32):
            column = k.var(hx.i32)
            for r in k.range(rows):
                column += terms[0].vector[r, t]
            z.vector[t] = column

    library = kernel.build()
    assert "l2fetch" in library.assembly
    with hx.load(library) as dsp:
        for rows, vectors in [(1, 1), (40, 2), (2, 21), (3, 64), (1, 127), (2, 129), (3, 300), (2, 625)]:
            x = edgy(hx.i32, inputs * rows * vectors * 32, rows).reshape(inputs, rows, -1)
            y, z = dsp(**{f"x{index}": each for index, each in enumerate(x)}).values()
            np.testing.assert_array_equal(y.reshape(-1, 32), x.sum(0, "i4").reshape(-1, 32).cumsum(0, "i4"))
            np.testing.assert_array_equal(z, x[0].sum(0, "i4"))


def add_up(k, x, y):
    total = k.var(hx.i32)
    for r in k.range(x.shape[0]):
        total += x.vector[r, 0]
    y.vector[0] = total


def by_hand(k, x, y):
    k.prefetch(x, 0, 0, count=32, rows=64)
    add_up(k, x, y)


def by_its_caller(k, x, y):
    k.prefetch(x, 0, 0, count=32, rows=64)
    hx.function(add_up)(k, x, y)


def from_vtcm(k, x, y):
    staged = k.scratch(hx.i32, x.shape, memory="vtcm")
    k.copy(staged, x)
    k.wait()
    add_up(k, staged, y)


def just_written(k, x, y):
    staged = k.scratch(hx.i32, (500, 32))
    for r in k.range(500):
        staged.vector[r, 0] = x.vector[0, 0] + r
    add_up(k, staged, y)


@pytest.mark.parametrize(
    ("body", "own"), [(by_hand, 1), (by_its_caller, 1), (from_vtcm, 0), (just_written, 0)]
)
def test_what_needs_no_fetching_gets_none(body, own):
    def fetches(body):
        def kernel(k):
            body(k, k.input("x", hx.i32, (4000, 32)), k.output("y", hx.i32, 32))

        return hx.kernel(kernel).build().assembly.count("l2fetch")

    assert fetches(body) == own
    assert fetches(add_up) > 1
