"""libm and <ctype.h>, against the host's."""

import ctypes
import ctypes.util
import itertools
import math
import sys

import numpy as np
import pytest

from tests.sim.guest import Guest

LIBC, LIBM = ctypes.CDLL(None), ctypes.CDLL(ctypes.util.find_library("m"))
VALUES = [
    0.0,
    -0.0,
    0.3,
    1.0,
    -1.0,
    2.5,
    -2.5,
    -7.0,
    1e-40,
    200.7,
    -800.5,
    1e30,
    math.inf,
    -math.inf,
    math.nan,
]
FUNCTIONS = {
    1: "sqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc tgamma logb fabs floor ceil trunc rint nearbyint round",
    2: "pow atan2 fmod remainder fmin fmax fdim hypot copysign nextafter",
}
PRECISIONS = pytest.mark.parametrize(("suffix", "real"), [("f", np.float32), ("", np.float64)])


@pytest.fixture(scope="module")
def guest():
    return Guest()


def host(name, real, *values, result=None):
    function, as_c = getattr(LIBM, name), np.ctypeslib.as_ctypes_type(real)
    function.restype = result or as_c
    return function(*map(as_c, values))


def real_result(guest, name, real, *arguments):
    return np.array([guest.call(name, *arguments).value64], "<u8").view(real)[0]


@PRECISIONS
@pytest.mark.parametrize("arity", FUNCTIONS)
def test_functions_match_the_hosts(guest, arity, suffix, real):
    cases = list(itertools.product(map(real, VALUES if arity == 1 else VALUES[::2]), repeat=arity))
    for name in FUNCTIONS[arity].split():
        ours = [real_result(guest, name + suffix, real, *case) for case in cases]
        theirs = np.array([host(name + suffix, real, *case) for case in cases], real)
        np.testing.assert_allclose(ours, theirs, 8 * np.finfo(real).eps, np.finfo(real).tiny, err_msg=name)


@PRECISIONS
def test_a_fused_multiply_add_rounds_once(guest, suffix, real):
    # Rounding the first of these to a double leaves a tie between two floats.
    cases = [(1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80), (1e30, 1e30, -math.inf), (0.0, -1.0, -0.0)]
    cases += [(a, b, -a * b) for a, b in np.random.default_rng(3).normal(size=(20, 2)).astype(real)]
    cases += [(np.finfo(real).max, 2, sign * np.finfo(real).max) for sign in (1, -1)]
    for case in cases:
        ours = real_result(guest, "fma" + suffix, real, *map(real, case))
        assert ours.tobytes() == real(host("fma" + suffix, real, *case)).tobytes(), case


@PRECISIONS
def test_functions_with_other_results(guest, suffix, real):
    parts = guest.machine.allocate(16)
    for x in map(real, (0.3, -2.5, 1e15)):
        for name, result in (("llrint", ctypes.c_uint64), ("llround", ctypes.c_uint64)):
            assert guest.call(name + suffix, x).value64 == host(name + suffix, real, x, result=result)
        assert guest.call("ilogb" + suffix, x).value == host(
            "ilogb" + suffix, real, x, result=ctypes.c_uint32
        )
        assert (real_result(guest, "modf" + suffix, real, x, parts), parts.bytes.view(real)[0]) == np.modf(x)
        guest.call("sincos" + suffix, x, parts, parts.address + x.itemsize)
        assert parts.bytes.view(real)[:2] == pytest.approx([host(n, "f8", x) for n in ("sin", "cos")])


@pytest.mark.parametrize(("prefix", "real"), [("_F", np.float32), ("_", np.float64)])
def test_the_sdks_private_names(guest, prefix, real):
    x, one = real(0.7), real(1)
    meanings = {"sin": ("Sin", 0), "cos": ("Sin", 1), "sinh": ("Sinh", one), "cosh": ("Cosh", one)}
    meanings |= {"log": ("Log", 0), "log10": ("Log", 1), "log2": ("Log", -1)}
    for name, (private, choice) in meanings.items():
        assert real_result(guest, prefix + private, real, x, choice) == real(host(name, "f8", x))
    samples = map(real, (math.nan, -math.inf, 0, np.finfo(real).tiny, np.finfo(real).tiny / 2))
    assert [np.uint32(guest.call(prefix + "Dclass", v).value).view("i4") for v in samples] == [
        2,
        1,
        0,
        -1,
        -2,
    ]
    assert [guest.call(prefix + "Fpcomp", x, real(y)).value for y in (1, x, 0, math.nan)] == [1, 2, 4, 0]


def test_the_sdks_limits(guest):
    content, info = guest.machine.read(guest.address_of("_Dbl"), 72), sys.float_info
    ranges = info.dig, info.mant_dig, info.max_10_exp, info.max_exp, info.min_10_exp, info.min_exp
    assert tuple(np.frombuffer(content[:24], "<i4")) == ranges
    assert tuple(np.frombuffer(content[24:], "<f8")[::2]) == (info.epsilon, info.max, info.min)


def test_character_classes_and_their_tables(guest):
    codes = range(-1, 128)

    def table(name):
        entries = np.frombuffer(guest.machine.read(guest.call(name).value - 2, 514), "<i2")
        return entries[: len(codes)]

    # The masks are those that the SDK's macros apply.
    masks = {"alnum": 0x232, "alpha": 0x212, "blank": 0x404, "cntrl": 0x80, "digit": 0x20, "graph": 0x23A}
    masks |= {"lower": 0x10, "print": 0x23E, "punct": 8, "space": 0x144, "upper": 2, "xdigit": 1}
    for name, mask in masks.items():
        theirs = [bool(getattr(LIBC, f"is{name}")(code)) for code in codes]
        assert [bool(guest.call(f"is{name}", code).value) for code in codes] == theirs
        assert (table("_Getpctype") & mask != 0).tolist() == theirs
    for name in ("tolower", "toupper"):
        theirs = [getattr(LIBC, name)(code) for code in codes]
        assert table(f"_Getp{name}").tolist() == theirs
        assert [guest.call(name, code).value for code in codes[1:]] == theirs[1:]
