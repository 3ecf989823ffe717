"""Loops that must be reshaped before their iterations can overlap: crowded, short or branching ones."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.profile import profile_kernel
from tests.lang.running import edgy


def chain(value, steps, seed=0):
    """Few live values but many constants, in a way that NumPy can follow."""
    for index in range(seed, seed + steps):
        value = (value ^ value >> 3) + 1_000_003 * (index + 1)
    return value


def hottest(kernel, **parameters):
    return max(profile_kernel(kernel, **parameters).hot_loops(), key=lambda loop: loop.cycles)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("steps", [20, 36], ids=["inputs are loaded again", "constants are too"])
def test_a_crowded_loop_is_right_at_any_trip_count_and_near_its_bound(steps, in_place):
    def formula(a, b, c, maximum):
        return (chain(maximum(a, 5) + b + c, steps) ^ maximum(a, 5)) - b + c

    @hx.kernel
    def kernel(k, trips: int = -1):
        x, y = k.input("x", hx.i32, (3, 80, 32)), k.output("y", hx.i32, (80, 32))
        for r in k.range(80):
            y.vector[r, 0] = x.vector[2, r, 0]
        for r in k.range(k.scalar("count", hx.i32, 0, 80) if trips < 0 else trips):
            last = y.vector[r, 0] if in_place else x.vector[2, r, 0]
            y.vector[r, 0] = formula(x.vector[0, r, 0], x.vector[1, r, 0], last, hx.maximum)

    x = edgy(hx.i32, 3 * 80 * 32, 1).reshape(3, 80, 32)
    with hx.load(kernel.build()) as dsp:
        for count in (0, 1, 3, 4, 9, 17, 79, 80):
            expected = np.concatenate([formula(*x[:, :count], np.maximum), x[2, count:]])
            np.testing.assert_array_equal(dsp(x=x, count=count)["y"], expected)
    loop = hottest(kernel, trips=80)
    # Each step has a shift, and the machine does one of those in two cycles.
    assert loop.cycles_per_trip / loop.iterations_per_trip <= 1.15 * 2 * steps


@pytest.mark.parametrize(("columns", "stride"), [(3, 3), (5, 5), (5, 7), (12, 13)])
def test_a_short_loop_overlaps_across_the_outer_one(columns, stride):
    @hx.kernel
    def kernel(k, rows: int = -1):
        x, bias = k.input("x", hx.i32, (40, 32 * stride)), k.input("bias", hx.i32, 40)
        y, z = k.output("y", hx.i32, (40, 32 * columns)), k.output("z", hx.i32, (2, 32))
        state, total, count = k.scratch(hx.i32, 32 * columns), k.var(hx.i32), k.var(hx.i32, 0, scalar=True)
        for r in k.range(40):
            for t in range(0, 32 * columns, 32):
                y.vector[r, t] = 0
        for t in range(0, 32 * columns, 32):
            state.vector[t] = 1
        for r in k.range(k.scalar("count", hx.i32, 0, 40) if rows < 0 else rows):
            shift = bias[r]
            for t in k.range(0, 32 * columns, 32):
                state.vector[t] = now = state.vector[t] + chain(x.vector[r, t] + shift, 18)
                y.vector[r, t] = chain(now, 18)
                total += now
                count += r + t
        z.vector[0, 0], z.vector[1, 0] = total, count

    x, bias = edgy(hx.i32, 40 * 32 * stride, 2).reshape(40, -1), edgy(hx.i32, 40, 3)
    states = 1 + np.cumsum(chain(x[:, : 32 * columns] + bias[:, None], 18), 0, "i4")
    with hx.load(kernel.build()) as dsp:
        for rows in (0, 1, 2, 7, 40):
            y, z = dsp(x=x, bias=bias, count=rows).values()
            np.testing.assert_array_equal(y[:rows], chain(states[:rows], 18))
            np.testing.assert_array_equal(z[0], states[:rows].reshape(-1, 32).sum(0, "i4"))
            assert z[1, 0] == sum(r + 32 * c for r in range(rows) for c in range(columns))
    assert hottest(kernel, rows=40).entries == 1


@hx.kernel
def branching(k):
    x, picks = k.input("x", hx.i32, (8, 32)), k.input("picks", hx.i32, 60)
    y, z = k.output("y", hx.i32, (60, 32)), k.output("z", hx.i32, (2, 64))
    total, count = k.var(hx.i32), k.var(hx.i32, 0, scalar=True)
    z.vector[1, 0] = z.vector[1, 32] = -1
    for r in k.range(60):
        pick, mixed = picks[r], chain(x.vector[0, 0] + r, 8)
        # Where the branch is not taken, this row does not exist.
        with k.when((pick >= 0) & (pick < 8)):
            y.vector[r, 0] = x.vector[pick, 0]
            with k.when(x[pick, 0] > 0):
                total += mixed
                z[1, count] = r
                count += 1
        with k.otherwise():
            y.vector[r, 0] = mixed
    z.vector[0, 0], z.vector[0, 32] = total, count


def test_small_branches_become_predicates():
    x = edgy(hx.i32, 256, 4).reshape(8, 32)
    picks = np.random.default_rng(5).choice([*range(8), -1, 8, 1 << 20, -(1 << 23)], 60)
    library = branching.build()
    with hx.load(library) as dsp:
        y, z = dsp(x=x, picks=picks).values()
    mixed, is_inside = chain(x[0] + np.arange(60, dtype="i4")[:, None], 8), (picks >= 0) & (picks < 8)
    (counted,) = np.nonzero(is_inside & (x[picks & 7, 0] > 0))
    np.testing.assert_array_equal(y, np.where(is_inside[:, None], x[picks & 7], mixed))
    np.testing.assert_array_equal(z[0], [*mixed[counted].sum(0, "i4"), *[len(counted)] * 32])
    np.testing.assert_array_equal(z[1], [*counted, *[-1] * (64 - len(counted))])
    assert "if (p" in library.assembly and not any("branches" in note for note in library.notes)


def recurrence(k, x, y):
    value = k.var(hx.i32)
    for r in k.range(64):
        value.set(chain(value + x.vector[r, 0], 4))
        y.vector[r, 0] = value


def large_branch(k, x, y):
    for r in k.range(64):
        y.vector[r, 0] = 0
        with k.when(x[r, 0] > 0):
            y.vector[r, 0] = chain(x.vector[r, 0], 12)


def few_trips(k, x, y):
    for block in k.range(16):
        for r in k.range(4 * block, 4 * block + 4, peel=False):
            y.vector[r, 0] = chain(x.vector[r, 0], 12)


def at_its_bound(k, x, y):
    for r in k.range(64):
        y.vector[r, 0] = chain(x.vector[r, 0], 12)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (recurrence, "waits for results"),
        (large_branch, "branches"),
        (few_trips, "4 trips"),
        (at_its_bound, ""),
    ],
)
def test_a_loop_that_misses_its_bound_gets_a_note(body, cause):
    def kernel(k):
        body(k, k.input("x", hx.i32, (64, 32)), k.output("y", hx.i32, (64, 32)))

    notes = hx.kernel(kernel).build().notes
    assert ["test_overlap.py" in note and cause in note for note in notes] == [True] * bool(cause)
