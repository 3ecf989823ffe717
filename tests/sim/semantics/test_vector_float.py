"""qfloat and the IEEE forms: the published vectors, then exact arithmetic on inputs that they do not hold."""

import operator
import os
import re
import subprocess
import sys
from random import Random

import numpy as np
import pytest

from tests.oracles import ROOT, shared
from tests.sim.semantics import cases, float_lanes, rig
from tests.sim.semantics import float_reference as exact

COUNT = 768
FLOAT_FORMS = {form.name[3:]: form for form in cases.modelled_forms() if cases.is_vector_float(form)}


def named(pattern):
    return [name for name, form in FLOAT_FORMS.items() if re.search(pattern, form.syntax)]


def wrong_rows(rows_by_name):
    wrong = []
    for name, rows in rows_by_name.items():
        *inputs, expected = zip(*rows, strict=True)
        results = zip(rows, float_lanes.run(name, *inputs), expected, strict=True)
        wrong += [(name, *map(hex, row), hex(found)) for row, found, wanted in results if found != wanted]
    return wrong


@pytest.mark.parametrize("file", float_lanes.FILES)
def test_every_published_row(file):
    assert wrong_rows(float_lanes.read_rows(shared(f"qfloat/{file}"))) == []


def test_recorded_slice():
    assert wrong_rows(float_lanes.read_rows(float_lanes.SLICE)) == []


def test_a_wrong_row_and_a_wrong_lane_order_are_caught(monkeypatch):
    rows = float_lanes.read_rows(float_lanes.SLICE)["vmpy_qf32_hf"]
    assert len(wrong_rows({"vmpy_qf32_hf": [[*rows[0][:3], rows[0][3] ^ 0x100], *rows[1:]]})) == 1
    places = float_lanes._places
    monkeypatch.setattr(float_lanes, "_places", lambda registers, *rest: places(registers[::-1], *rest))
    assert wrong_rows({"vmpy_qf32_hf": rows}) != []


def test_the_baseline_instruction_set_of_the_host_gives_the_same_results():
    tests = [
        f"{__file__}::test_recorded_slice",
        "tests/sim/semantics/test_against_qemu.py::test_recorded_permutes",
        "tests/sim/test_packets.py::test_vrmpy_by_a_register_pair_is_one_by_each_word",
        "tests/sim/semantics/test_against_qemu.py::test_recorded_results[scalar]",
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"HVXDSL_HOST_CPU": "generic"}, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


def patterns(rng, kind, count=COUNT):
    """Exponents cluster at both ends and the middle; significands are often short or nearly full."""
    precision, exponent_bits = exact.LAYOUTS[kind]
    largest, found = (1 << exponent_bits) - 1, []
    for _ in range(count):
        centre = rng.choice([0, largest, largest // 2, largest // 2, largest // 4, rng.randrange(largest)])
        exponent = min(
            max(centre + rng.choice([0, 0, 1, -1, rng.randrange(-precision, precision)]), 0), largest
        )
        rest = rng.getrandbits(rng.choice([precision + 1, precision + 1, 1, rng.randrange(1, precision)]))
        rest = (rest ^ rng.choice([0, 0, -1, 1 << precision, (1 << precision) - 1])) % (2 << precision)
        if kind.startswith("qf"):
            found.append(rest << exponent_bits | exponent)
        else:
            found.append(
                (rest >> precision << exponent_bits | exponent) << precision | rest % (1 << precision)
            )
    return found


def check_qfloat_arithmetic(name, seed, count=COUNT):
    form, rng = FLOAT_FORMS[name], Random(seed)
    kinds = float_lanes.kinds(form)
    a, b = (patterns(rng, kind, count) for kind in kinds[1:])
    expected = [exact.qfloat(name[:4], *kinds, x, y) for x, y in zip(a, b, strict=True)]
    assert float_lanes.run(name, a, b) == expected


@pytest.mark.parametrize("name", named(r"\.qf\d+ = v(add|sub|mpy)"))
def test_qfloat_arithmetic(name):
    check_qfloat_arithmetic(name, name)


@pytest.mark.parametrize("name", named(r"\.qf\d+ = v(add|sub|mpy)"))
def test_a_vector_of_one_number_gives_the_same(name):
    """Amid random lanes, one is always extreme, and the way for ordinary vectors is never taken."""
    rng, kinds = Random(name), float_lanes.kinds(FLOAT_FORMS[name])
    a, b = (patterns(rng, kind, 300) for kind in kinds[1:])
    expected = [exact.qfloat(name[:4], *kinds, x, y) for x, y in zip(a, b, strict=True)]
    assert float_lanes.run(name, np.repeat(a, 64), np.repeat(b, 64))[::64] == expected


def test_the_exact_model_gives_the_published_rows():
    rows = float_lanes.read_rows(float_lanes.SLICE)
    for name in named(r"\.qf\d+ = v(add|sub|mpy)"):
        kinds = float_lanes.kinds(FLOAT_FORMS[name])
        assert [exact.qfloat(name[:4], *kinds, a, b) for a, b, *_ in rows[name]] == [
            row[3] for row in rows[name]
        ]


@pytest.mark.parametrize("name", named(r"= Vu+\.qf"))
def test_conversion_from_qfloat(name):
    result, source = float_lanes.kinds(FLOAT_FORMS[name])
    a = patterns(Random(name), source, 4 * COUNT)
    assert float_lanes.run(name, a) == [exact.from_qfloat(bits, source, result) for bits in a]


@pytest.mark.parametrize("name", named(r"\.[shb]f \+?= v(add|sub|d?mpy)"))
def test_ieee_arithmetic_rounds_once(name):
    rng = Random(name)
    result, source, _ = float_lanes.kinds(FLOAT_FORMS[name])
    lanes = 2 if "dmpy" in name else 1
    a, b = (np.array(patterns(rng, source, lanes * COUNT)).reshape(COUNT, lanes) for _ in range(2))
    c = patterns(rng, result)
    expected = []
    for xs, ys, old in zip(a.tolist(), b.tolist(), c, strict=True):
        xs, ys = ([exact.to_python(bits, source) for bits in side] for side in (xs, ys))
        terms = (
            list(map(operator.mul, xs, ys)) if "mpy" in name else [xs[0], -ys[0] if "sub" in name else ys[0]]
        )
        expected.append(exact.ieee_sum(terms + [exact.to_python(old, result)] * name.endswith("acc"), result))
    assert float_lanes.run(name, *(side @ [1, 1 << 16][:lanes] for side in (a, b)), c) == expected


def test_narrowing_to_bf():
    a = patterns(Random(0), "sf")
    assert float_lanes.run("vcvt_bf_sf", a) == [exact.ieee_sum([exact.to_python(x, "sf")], "bf") for x in a]


@pytest.mark.parametrize(("name", "dtype"), [("vcvt_hf_b", "i1"), ("vcvt_hf_ub", "u1")])
def test_bytes_to_hf(name, dtype):
    a = np.random.RandomState(0).permutation(256).astype("u1")
    assert float_lanes.run(name, a) == a.view(dtype).astype("f2").view("u2").tolist()


@pytest.mark.parametrize("name", named(r"v(abs|fneg|fmv)"))
def test_sign_operations(name):
    dtype = "f2" if name.endswith("hf") else "f4"
    a = np.array(patterns(Random(0), "hf" if dtype == "f2" else "sf"), dtype.replace("f", "u"))
    function = np.abs if "abs" in name else np.negative if "neg" in name else np.copy
    assert float_lanes.run(name, a) == function(a.view(dtype)).view(a.dtype).tolist()


@pytest.mark.parametrize("name", named(r"v(min|max)\(Vu\.bf|vcmp\.gt"))
def test_order(name):
    kind = float_lanes.kinds(FLOAT_FORMS[name])[1]
    rng = Random(name)
    a, b = ([x for x in patterns(rng, kind) if abs(exact.to_python(x, kind)) > 0][:512] for _ in range(2))
    ones = (1 << 8 * float_lanes.BYTES[kind]) - 1
    old = [rng.getrandbits(1) for _ in a]
    greater = [exact.value(x, kind) > exact.value(y, kind) for x, y in zip(a, b, strict=True)]
    if name.startswith("vgt"):
        combine = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.get(name.partition("_")[2])
        expected = list(map(combine, old, greater)) if combine else greater
    else:
        expected = np.where(np.array(greater) == ("max" in name), a, b).tolist()
    assert float_lanes.run(name, a, b, [ones * bit for bit in old]) == expected


def test_lane_order_spelled_out():
    """Without the help of `float_lanes`."""
    states = rig.blank_states()
    rig.vector(states, 2, "f2")[:] = np.arange(64)
    rig.vector(states, 3, "f2")[:] = 64 + np.arange(64)
    widened = rig.run_packet(states, rig.instruction("V6_vcvt_sf_hf", 0, 2))
    assert [rig.vector(widened, n, "f4")[0, :3].tolist() for n in (0, 1)] == [[0, 2, 4], [1, 3, 5]]
    narrowed = rig.run_packet(widened, rig.instruction("V6_vcvt_hf_sf", 4, 1, 0))
    assert rig.vector(narrowed, 4, "f2")[0, :4].tolist() == [1, 0, 3, 2]
    packed = rig.run_packet(states, rig.instruction("V6_vcvt_ub_hf", 0, 2, 3))
    assert rig.vector(packed, 0, "u1")[0, :8].tolist() == [0, 1, 64, 65, 2, 3, 66, 67]
