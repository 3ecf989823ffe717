import re

import numpy as np
import pytest

import hvxdsl as hx
from tests.lang.running import edgy


def build_and_run(kernel, opt, **inputs):
    library = hx.kernel(kernel).build(opt=opt)
    with hx.load(library) as dsp:
        return library, dsp(**inputs)["y"]


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("count", [24, 33, 70])
@pytest.mark.parametrize("dtype", [hx.i32, hx.f32], ids=str)
def test_more_accumulators_than_registers(dtype, count, opt):
    def kernel(k):
        x, y = k.input("x", dtype, (2, 9, count, 32)), k.output("y", dtype, (count, 32))
        sums = [k.var(dtype) for _ in range(count)]
        for block in k.range(2):
            for r in k.range(9):
                for index in range(count):
                    sums[index] += x.vector[block, r, index, 0]
        for index, total in enumerate(sums):
            y.vector[index, 0] = total

    x = np.random.default_rng(1).integers(1, 1000, (2, 9, count, 32)).astype(dtype.numpy)
    library, y = build_and_run(kernel, opt, x=x)
    np.testing.assert_allclose(y, x.sum((0, 1)), rtol=0 if dtype is hx.i32 else 5e-6)
    assert any("spills" in note for note in library.notes) == (count > 32)
    for stored in re.findall(r"\{[^}]*\}", library.assembly):
        assert not any(f"= {name}.new" in stored for name in re.findall(r"(v\d+)\.qf32 =", stored))


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("kind", ["vectors", "scalars", "predicates", "conditions"])
def test_many_temporaries_live_at_once(kind, opt):
    def kernel(k):
        x, y = k.input("x", hx.i32, (6, 32)), k.output("y", hx.i32, (6, 32))
        for r in k.range(6):
            value = x.vector[r, 0] if kind in ("vectors", "predicates") else x[r, 0]
            y.vector[r, 0] = combine(value, hx.where)

    def combine(value, where):
        steps = [value]
        for index in range(45):
            steps.append((steps[-1] >> 1) ^ (steps[-1] + index))
        tests = [each > 0 for each in steps] if kind in ("predicates", "conditions") else []
        total = steps[-1]
        for each in reversed(tests or steps):
            total = where(each, total + 1, total >> 1) if tests else (total >> 1) ^ each
        return total

    x = edgy(hx.i32, 6 * 32, 2).reshape(6, 32)
    library, y = build_and_run(kernel, opt, x=x)
    np.testing.assert_array_equal(
        y, np.broadcast_to(combine(x if kind in ("vectors", "predicates") else x[:, :1], np.where), y.shape)
    )
    assert any("spills" in note and "test_pressure.py" in note for note in library.notes)


def test_more_invariants_than_registers_are_reloaded_for_free():
    def kernel(k):
        x, w, y = k.input("x", hx.f32, 6400), k.input("w", hx.f32, 36), k.output("y", hx.f32, 6400)
        for t in k.range(0, 6400, 32):
            v = total = x.vector[t]
            for index in range(36):
                total = total + v * w[index]
            y.vector[t] = total

    x, w = np.random.default_rng(3).uniform(1, 2, 6400), np.arange(36) / 8
    library = hx.kernel(kernel).build()
    with hx.load(library) as dsp:
        np.testing.assert_allclose(dsp(x=x, w=w)["y"], x * (1 + w.sum()), rtol=5e-6)
        # 36 additions and one conversion, at two cycles each.
        assert dsp.last.core_cycles < 1.05 * 200 * 37 * 2
    assert "invariants" in library.notes[0]


def test_a_frame_that_would_overflow_the_stack_is_refused():
    def kernel(k):
        x, y = k.input("x", hx.i32, 32), k.output("y", hx.i32, 32)
        steps = [x.vector[0]]
        for _ in range(200):
            steps.append(steps[-1] + steps[-1])
        y.vector[0] = sum(reversed(steps))

    with pytest.raises(hx.HvxError, match=r"bytes of stack(.|\n)*k.scratch"):
        hx.kernel(kernel).build()
