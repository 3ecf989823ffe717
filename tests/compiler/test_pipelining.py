import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.profile import profile_kernel
from tests.lang.running import edgy, run

TRIPS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 99, 100)


@pytest.mark.parametrize("known", [False, True], ids=["run-time", "constant"])
@pytest.mark.parametrize("distance", [1, 2, 5])
def test_a_recurrence_through_memory_at_any_trip_count(distance, known):
    @hx.kernel
    def kernel(k, count: int = -1):
        x, y = k.input("x", hx.i32, (105, 32)), k.output("y", hx.i32, (105, 32))
        trips = k.scalar("trips", hx.i32, 0, 100)
        for r in k.range(105):
            y.vector[r, 0] = 1
        for r in k.range(5, 5 + (count if known else trips)):
            y.vector[r, 0] = (y.vector[r - distance, 0] >> 1) * 3 + x.vector[r, 0]

    x = edgy(hx.i32, 105 * 32, 1).reshape(105, 32)
    library = None if known else kernel.build()
    for trips in TRIPS:
        expected = np.ones_like(x)
        for r in range(5, 5 + trips):
            expected[r] = (expected[r - distance] >> 1) * 3 + x[r]
        with hx.load(library or kernel.build(count=trips)) as dsp:
            np.testing.assert_array_equal(dsp(x=x, trips=trips)["y"], expected)


def test_a_sliding_window_and_its_last_values_at_any_trip_count():
    @hx.kernel
    def kernel(k):
        x, y = k.input("x", hx.i32, (100, 32)), k.output("y", hx.i32, (3, 32))
        older, old, total = k.var(hx.i32, 1), k.var(hx.i32, 2), k.var(hx.i32, 3)
        for r in k.range(k.scalar("trips", hx.i32, 0, 100)):
            now = x.vector[r, 0] * x.vector[r, 0]
            total += (now >> 3) * older - old
            older.set(old)
            old.set(now)
        y.vector[0, 0], y.vector[1, 0], y.vector[2, 0] = older, old, total

    x = edgy(hx.i32, 3200, 2).reshape(100, 32)
    with hx.load(kernel.build()) as dsp:
        for trips in TRIPS:
            older, old, total = (np.full(32, each, "i4") for each in (1, 2, 3))
            for now in (x * x)[:trips]:
                older, old, total = old, now, total + (now >> 3) * older - old
            np.testing.assert_array_equal(dsp(x=x, trips=trips)["y"], [older, old, total])


def test_stores_at_unknown_addresses_keep_their_order():
    def kernel(k):
        x, y = k.input("x", hx.u8, 500), k.output("y", hx.i32, 8)
        y.vector[0] = 0
        for i in k.range(500):
            y[x[i] & 7] += 1

    x = edgy(hx.u8, 500, 3)
    np.testing.assert_array_equal(run(kernel, {"x": x})["y"], np.bincount(x & 7))


def streaming(body, dtype=hx.f32):
    @hx.kernel
    def kernel(k):
        x, y, total = k.input("x", dtype, 32_001), k.scratch(dtype, 32_001), k.var(dtype)
        for t in k.range(0, 32_001, dtype.lanes):
            body(x, y, t, total)
        k.output("total", dtype, dtype.lanes).vector[0] = total

    return kernel


def add_up(x, y, t, total):
    total += x.vector[t]


def scale(x, y, t, total):
    y.vector[t] = x.vector[t] * 3


def horner(x, y, t, total):
    v = result = x.vector[t]
    for coefficient in range(1, 9):
        result = result * v + 1 / coefficient
    y.vector[t] = result


def six_logic_steps(x, y, t, total):
    y.vector[t] = ((x.vector[t] + 1 ^ 2) + 3 ^ 4) + 5 ^ 6


@pytest.mark.parametrize(
    ("kernel", "packets"),
    [
        (streaming(add_up), 1),
        (streaming(scale), 1),
        (streaming(horner), 9),
        (streaming(six_logic_steps, hx.i32), 2),
    ],
    ids=["split accumulator", "tmp and new", "long chain", "slots"],
)
def test_a_plain_loop_runs_at_its_resource_bound(kernel, packets):
    (loop,) = profile_kernel(kernel).hot_loops()
    assert loop.cycles_per_trip / loop.iterations_per_trip == pytest.approx(2 * packets, rel=0.02)


def test_loads_and_stores_fuse_and_pointers_step():
    def square(x, y, t, total):
        v = x.vector[t]
        y.vector[t] = hx.maximum(v * 2, v)

    text = streaming(square).build().assembly + streaming(scale).build().assembly
    assert all(word in text for word in (".cur", ".tmp", ".new", "++#1"))


def test_unoptimised_code_has_one_instruction_to_a_packet():
    body = streaming(horner).build(opt=0).assembly.partition("procedure")[2]
    packets = body.split("{")[1:-1]
    assert len(packets) > 30 and all("\n" not in packet.partition("}")[0] for packet in packets)
