import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.sim import Machine


@hx.kernel
def smooth(k):
    x, y = k.input("x", hx.f32, (7, 333)), k.output("y", hx.f32, (7, 333))
    rows, gain = k.scalar("rows", hx.i32, 0, 7), k.var(hx.f32, 1.0)
    line = k.scratch(hx.f32, 333, per_thread=True)
    for t in k.parallel(0, 333, 32):
        for r in k.range(7):
            y.vector[r, t] = x.vector[r, t]
    for repeat in k.range(3):
        gain += 0.1
        offset, is_early, is_odd = gain * gain, repeat < 2, k.lane_index() % 2 == 1
        for r in k.parallel(rows):
            for t in k.range(0, 333, 32):
                line.vector[t] = y.vector[r, t] * gain + hx.where(is_odd & is_early, offset, 0)
            for t in k.range(0, 333, 32):
                y.vector[r, t] = line.window(t - 1) + line.window(t + 1) + offset


def expected(x, rows):
    y = x.copy()
    for repeat in range(3):
        gain = 1.1 + 0.1 * repeat
        line = np.pad(y[:rows] * gain + (np.arange(333) % 2) * (repeat < 2) * gain**2, ((0, 0), (1, 1)))
        y[:rows] = line[:, :-2] + line[:, 2:] + gain**2
    return y


@pytest.mark.parametrize("opt", [0, 2])
def test_the_result_is_the_same_bits_for_any_number_of_threads(opt):
    x = np.random.default_rng(1).uniform(1, 2, (7, 333)).astype("f4").astype(float)
    results = []
    for threads, limit in ((1, None), (2, None), (3, None), (4, None), (4, 1)):
        with hx.load(smooth.build(threads=threads, opt=opt), machine=Machine(thread_limit=limit)) as dsp:
            results.append([dsp(x=x, rows=rows)["y"] for rows in (0, 1, 5, 7)])
    np.testing.assert_allclose(results[0], [expected(x, rows) for rows in (0, 1, 5, 7)], rtol=3e-6)
    assert len({np.array(each).tobytes() for each in results}) == 1
