"""Types and numbers that come from elsewhere mean what our own and Python's do."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import hvxdsl as hx
from tests.lang.running import evaluate


@pytest.mark.parametrize("dtype", [hx.u32, hx.f16, hx.qf32], ids=str)
def test_a_copied_type_is_the_same_type(dtype):
    settings = dataclasses.make_dataclass("Settings", ["dtype"])(dtype)
    copies = [copy.copy(dtype), copy.deepcopy(dtype), hx.DType(dtype.name, dtype.size)]
    copies += [pickle.loads(pickle.dumps(dtype, protocol)) for protocol in range(6)]
    assert all(each is dtype for each in (*copies, dataclasses.asdict(settings)["dtype"]))


def test_an_invented_type_is_refused():
    with pytest.raises(hx.HvxError, match="must be one of"):
        evaluate(lambda v: [v.bitcast(hx.DType("i64", 8))], np.zeros(32, "i4"))


def test_a_divisor_is_inverted_in_full_precision():
    divisors = [np.float16(3), np.float16(1e-5), np.float32(1e-39), np.int8(-128), np.uint8(7)]
    x = np.full(32, 0.03, "f4")
    got = evaluate(lambda v: [v / each for each in divisors], x)
    np.testing.assert_allclose(got, [x.astype(float) / float(each) for each in divisors], rtol=5e-7)


@hx.function
def fill(k, y, value: hx.Scalar):
    y[0, 0] = value


def every_constant(k, whole, truth, real):
    x, y = k.input("x", hx.i32, (whole(4), whole(100))), k.output("y", hx.i32, (whole(16), whole(120)))
    v, half = x.window(whole(1), whole(99)), x.window(0, 0).bitcast(hx.i16)
    k.prefetch(x, whole(0), 0, count=whole(100), rows=whole(2))
    fill(k, y, truth(1))
    values = [
        v ** whole(3) + whole(0),
        hx.where(truth(1), v, 0) >> truth(1),
        hx.where((v > whole(5)) & truth(1), whole(1), truth(0)),
        k.op.V_valign_VVI(v, v, whole(1)),
        k.op.Vw_vmpyi_VwRb(v, whole(3)),
        k.splat(hx.f32, k.op.R_sfadd_RR(real(1.5), real(2))).bitcast(hx.i32),
        hx.narrow(hx.Pair(v, v), hx.i16, whole(3), truth(1), truth(1)).bitcast(hx.i32),
        (v.astype(hx.f32) / real(3) + whole(0)).bitcast(hx.i32),
        hx.rotate_lanes(v, whole(100)) + hx.lane(v, whole(31)) + hx.minimum(whole(100), whole(101)) * 4,
        x.part(whole(64), whole(32), whole(1)).window(0, 0),
        x.view((whole(2), whole(64)), strides=(whole(100), whole(1)), offset=whole(100)).window(whole(1), 0),
    ]
    for row, value in enumerate(values):
        for t in k.range(whole(0), whole(100), whole(64)):
            y.put(whole(row), t, value=value)
    y.put(15, whole(100), value=hx.widen(half))


@pytest.mark.parametrize(
    ("whole", "real"), [(np.int8, np.float16), (np.uint8, np.float32), (np.int64, np.double)]
)
def test_numpy_constants_give_the_code_that_pythons_do(whole, real):
    def code(*kinds):
        @hx.kernel
        def constants(k):
            every_constant(k, *kinds)

        return constants.build(opt=0).code

    assert code(whole, np.bool_, real) == code(int, bool, float)
