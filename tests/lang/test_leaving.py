"""`k.loop` and `k.leave`, against Python's own `while` and `break` running the same program."""

import random

import numpy as np
import pytest

import hvxdsl as hx
from tests.lang.running import run


@pytest.mark.parametrize("opt", [0, 2])
def test_a_while_loop_in_a_routine_on_many_threads(opt):
    @hx.function
    def collatz(k, start: hx.Scalar, target):
        n, steps = k.var(hx.i32, start, scalar=True), k.var(hx.i32, scalar=True)
        for i in k.loop(lambda: n != 1):
            n.set(hx.where(n % 2 == 0, n // 2, 3 * n + 1))
            steps.set(i + 1)
        target[0] = steps

    def kernel(k):
        x, y = k.input("x", hx.i32, (4,)), k.output("y", hx.i32, (4, 1))
        for row in k.parallel(4):
            collatz(k, x[row], y.at(row))

    assert run(kernel, {"x": [1, 6, 27, 97]}, opt=opt, threads=2)["y"].ravel().tolist() == [0, 8, 111, 118]


def test_a_search_stops_at_the_first_vector_that_matches():
    @hx.kernel
    def search(k):
        x, limit = k.input("x", hx.f32, (150,)), k.scalar("limit", hx.f32)
        total, place = k.var(hx.f32, 0.0), k.var(hx.i32, -1, scalar=True)
        for t in k.range(0, 150, 32):
            total += x.vector[t]
            with k.when(hx.any(x.vector[t] > limit)):
                place.set(t + hx.count(x.vector[t] <= limit))
                k.leave()
        k.output("place", hx.i32, (1,))[0], k.output("total", hx.f32, (1,))[0] = place, hx.reduce_sum(total)

    with hx.load(search.build()) as dsp:
        for limit, place, summed in ((-1, 0, 32), (70.5, 71, 96), (200, -1, 150)):
            out = dsp(x=np.arange(150.0), limit=float(limit))
            assert out["place"] == place and np.isclose(out["total"], sum(range(summed)))


def random_block(rng, depth, may_leave):
    """Lines of a program, each as Python and as a kernel writes it."""
    lines = []
    for _ in range(rng.randint(2, 3)):
        test = f"(s + n) % {rng.randint(2, 5)} {rng.choice(['==', '!='])} 0"
        count = rng.choice(["1", "3", "n", "12"])
        heads = {
            "range": [(f"for i in range({count}):", f"for i in k.range({count}):")],
            "while": [("while s % 7 != 0:", "for i in k.loop(lambda: s % 7 != 0):")],
            "when": [(f"if {test}:", f"with k.when({test}):"), ("else:", "with k.otherwise():")][
                : rng.randint(1, 2)
            ],
        }
        kind = rng.choice(["add", "store", *["leave"] * 2 * may_leave, *(heads if depth else ())])
        if kind in heads:
            for head in heads[kind]:
                body = random_block(rng, depth - 1, may_leave or kind != "when")
                if kind == "while":
                    body = [("s += 1",) * 2, *body, ("if s > 900: break", "k.leave(s > 900)")]
                elif kind == "when" and may_leave and rng.random() < 0.3:
                    body.append(("break", "k.leave()"))
                lines += [head, *((f"    {a}", f"    {b}") for a, b in body)]
        elif kind == "leave":
            lines.append((f"if {test}: break", f"k.leave({test})"))
        else:
            lines.append(
                (f"s += {rng.randint(1, 9)}",) * 2 if kind == "add" else ("v = v * 3 + s", "v.set(v * 3 + s)")
            )
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_random_nests_leave_where_python_breaks(seed):
    rng = random.Random(seed)
    lines = [("for i in range(4):", "for i in k.range(4):")]
    lines += [(f"    {a}", f"    {b}") for a, b in random_block(rng, 3, True)]
    python, traced = ("\n".join(f"    {line}" for line in each) for each in zip(*lines, strict=True))
    programs = {}
    exec(f"def python(n, s, v):\n{python}\n    return v + s", programs)
    exec(f"def traced(k, n, s, v):\n{traced}\n    return v + s", programs)

    @hx.kernel
    def nest(k):
        n, s = k.scalar("n", hx.i32), k.var(hx.i32, 1, scalar=True)
        k.output("y", hx.i32, (32,)).vector[0] = programs["traced"](k, n, s, k.var(hx.i32, 0))

    with hx.load(nest.build(opt=seed % 3)) as dsp:
        for n in range(6):
            assert dsp(n=n)["y"].view("u4")[0] == programs["python"](n, 1, 0) % 2**32
