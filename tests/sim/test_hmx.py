"""The matrix unit against exact arithmetic, and against the values that others have recorded."""

from fractions import Fraction

import numpy as np
import pytest

from hvxdsl.asm import assemble
from hvxdsl.isa import Target
from tests.sim.guest import Guest, fault

A, W, TABLE, OUT = 0, 0x20000, 0x38000, 0x39000
HALVES = "{ activation.hf = mxmem(r0,r4):deep; weight.hf = mxmem(r1,r5) }"
BYTES = "{ activation.ub = mxmem(r0,r4):cm; weight.b = mxmem(r1,r5) }"
CONVERT = "r6 = #{}; cvt.hf = acc(r6); r6 = #0; mxmem(r3,r6) = cvt"
RNG = np.random.default_rng(0)


class Unit:
    """Code gets the activations, the weights, the table and the output in r0 to r3, and two ranges."""

    def __init__(self, powered=True, locked=True):
        self.guest = guest = Guest()
        self.machine = guest.machine
        request, attributes = guest.text(bytes([13, *[0] * 7, powered]), 120), guest.text(b"", 160)
        assert guest.HAP_power_set(1, request) == 0
        guest.compute_resource_attr_init(attributes)
        guest.compute_resource_attr_set_vtcm_param(attributes, 1 << 20, 1)
        guest.compute_resource_attr_set_hmx_param(attributes, 1)
        self.context = guest.compute_resource_acquire(attributes, 0)
        self.base = guest.compute_resource_attr_get_vtcm_ptr(attributes)
        self.machine.write(self.base, bytes(1 << 20))
        self.lock = guest.address_of("compute_resource_hmx_lock" if locked else "qurt_hvx_lock")
        assert guest.compute_resource_acquire(attributes, 0) == 0, "a process gets one context"

    def put(self, **parts):
        for name, array in parts.items():
            self.machine.write(self.base + {"a": A, "w": W, "table": TABLE}[name], array.tobytes())

    def run(self, body, a_range=0x7FF, w_range=0x7FF, a=A, start="mxclracc; mxclracc.hf; bias = mxmem2(r2)"):
        text = f"""allocframe(#24); memd(r29) = r1:0; memd(r29+#8) = r3:2; memd(r29+#16) = r5:4
            r0 = #{self.context}; r1 = ##{self.lock}; callr r1
            r1:0 = memd(r29); r3:2 = memd(r29+#8); r5:4 = memd(r29+#16); r6 = #0
            {start}; {body}; dealloc_return"""
        code = self.machine.load_code(assemble(text, Target(hmx=True)).text)
        self.last = self.machine.call(
            code.base, *(self.base + each for each in (a, W, TABLE, OUT)), a_range, w_range
        )
        return np.frombuffer(self.machine.read(self.base + OUT, 8192), "u1")


@pytest.fixture(scope="module")
def unit():
    return Unit()


def scattered(matrix, place, dtype):
    """Tiles along the second axis, by a formula of the published kind."""
    rows, depth = matrix.shape
    i, j = np.indices(matrix.shape)
    flat = np.zeros(rows * depth, dtype)
    flat[j // 32 * rows * 32 + place(i, j % 32)] = matrix
    return flat


def half_place(i, j):
    return 64 * (i // 2) + 2 * j + i % 2


def byte_place(i, j):
    return 128 * (i // 4) + 4 * j + i % 4


def flat_place(i, j):
    return 32 * i + j


def stacked(matrix, place, dtype):
    return np.concatenate([scattered(matrix[at : at + 32], place, dtype) for at in range(0, len(matrix), 32)])


def table(low, high=0):
    return np.concatenate([np.broadcast_to(each, 32) for each in (low, high)]).astype("<u4")


def exactly(total, scale, bias):
    """15 bits and a sticky one, then the scale and the bias, rounded once."""
    unit = Fraction(2) ** (int(np.frexp(float(total))[1]) - 15)
    kept = total // unit | bool(total % unit)
    return np.float16(float(kept * unit * Fraction(float(scale)) + Fraction(float(bias))))


@pytest.mark.parametrize("store", [CONVERT.format(2), "mxmem(r3,r6):after.hf = acc"])
def test_halves_against_fractions(unit, store):
    a, w = (RNG.standard_normal(shape).astype("f2") for shape in ((32, 96), (96, 32)))
    scale, bias = (RNG.standard_normal((2, 32)) * [[1], [8]] * 2.0 ** RNG.integers(-16, 4, 32)).astype("f2")
    words = scale.view("u2") | bias.view("u2").astype("u4") << 16
    unit.put(a=scattered(a, half_place, "f2"), w=stacked(w, half_place, "f2"), table=table(words))
    sums = (a.astype(float) * 2**24).astype(int).astype(object) @ (w.astype(float) * 2**24).astype(
        int
    ).astype(object)
    expected = [
        [exactly(Fraction(sums[i, j], 2**48), scale[j], bias[j]) for j in range(32)] for i in range(32)
    ]
    got = unit.run(f"{HALVES}; {store}", 0x17FF, 0x17FF)[:2048].view("f2")
    assert np.array_equal(got, scattered(np.array(expected), half_place, "f2"))


# Measured on a V81 by the HexaTrain project: x times x, by 64, plus a bias with four more bits.
@pytest.mark.parametrize(
    ("x", "bias", "extra", "recorded"),
    [
        (0x3C04, 0xD408, 0, 0x1C00),
        *((0x3C04, 0xD408, extra, 0) for extra in (1, 2, 3, 8, 15)),
        (0x3C00, 0xD400, 0, 0),
        (0x3C04, 0xD404, 0, 0x3410),
    ],
)
def test_conversions_recorded_on_a_phone(unit, x, bias, extra, recorded):
    tile = np.zeros(1024, "<u2")
    tile[0] = x
    unit.put(a=tile, w=tile, table=table(bias << 16 | 0x5400, extra << 4))
    got = unit.run(f"{HALVES}; {CONVERT.format(1)}; r3 = add(r3,#2048); mxmem2(r3) = bias")
    assert got.view("<u2")[0] == recorded
    assert got[2048:2304].view("<u4")[[0, 32]].tolist() == [bias << 16 | 0x5400, extra << 4]


def test_tile_cells_recorded_on_a_phone(unit):
    """HexaTrain's seeded operands, written row by row: alone, and with the parts that f16 drops."""
    state, draws = 0xE3C0117E5EEDF00D, []
    for _ in range(2048):
        state ^= state << 13 & 2**64 - 1
        state ^= state >> 7
        state ^= state << 17 & 2**64 - 1
        draws.append(4 * (state >> 11) / 2**53 - 2)
    w, x = np.reshape(draws, (32, 32, 2)).transpose(2, 0, 1).copy()
    w[:4] = w[28:] = x[:4] = 0
    w[0, :3] = x[0, :3] = 1 + 2**-11, 2**-11, 2**-13
    w[1:4, 0], w[3, 1] = (1 - 2**-12, 2**-9, 1), 1 + 2**-12
    w[28:, 0] = 2**-10, 2**-10 - 2**-21, 3 * 2**-12, 2**-13
    x[1], x[2, :2], x[3, 0] = -x[0], (1 - 2**-12, 2**-12 - 1), 2**-10
    (x_high, x_low), (w_high, w_low) = (
        (each.astype("f2"), (each.astype("f4") - each.astype("f2")).astype("f2")) for each in (x, w)
    )
    unit.put(a=np.stack([x_high, x_high, x_low]), w=np.stack([w_high, w_low, w_high]), table=table(0x5400))
    for length, recorded in ((0x7FF, [0, 0x59F6]), (0x17FF, [0, 0x59F7])):
        assert (
            unit.run(f"{HALVES}; {CONVERT.format(0)}", length, length).view("<u2")[[0, 32]].tolist()
            == recorded
        )


def test_exponent_31_is_ordinary_and_overflow_saturates(unit):
    a, w = np.zeros((2, 1024), "<u2")
    a[0], w[0:8:2] = 0x7C00, (0x3800, 0x3C00, 0x4000, 0xC400)
    unit.put(a=a, w=w, table=table(0x3C00))
    assert unit.run(f"{HALVES}; {CONVERT.format(2)}").view("<u2")[0:8:2].tolist() == [
        0x7800,
        0x7C00,
        0x7FFF,
        0xFFFF,
    ]


def test_bytes_that_qualcomm_recorded(unit):
    """From the system tests of its QEMU: four channels, and every exponent."""
    unit.put(
        a=(np.arange(2048) % 2).astype("u1"),
        w=np.arange(128, dtype="i1"),
        table=np.arange(64, dtype="<u4") << 10,
    )
    got = unit.run(f"{BYTES}; r6 = #0xe0; mxmem(r3,r6):after:cm:sat.ub = acc", 0xE3, 0)
    assert got[:2048].tolist() == [*[0] * 9, 1, 2, 5, 11, 22, 46, 94, 192, *[255] * 15] * 64


@pytest.mark.parametrize(("cm", "place"), [(":cm", flat_place), ("", byte_place)])
@pytest.mark.parametrize("weight", ["b", "n"])
def test_four_stores_give_the_exact_integers(unit, cm, place, weight):
    limit = 128 if weight == "b" else 8
    a, w, bias = (
        RNG.integers(0, 256, (64, 96)),
        RNG.integers(-limit, limit, (96, 32)),
        RNG.integers(-(2**31), 2**31, 32),
    )
    nibbles = (w.reshape(-1, 2, 4, 32)[:, 0] & 15 | w.reshape(-1, 2, 4, 32)[:, 1] << 4 & 240).swapaxes(1, 2)
    tables = np.concatenate([table(low, bias) for low in (0x6000, 0x4000, 0x2000, 0)])
    unit.put(
        a=scattered(a, place, "u1"),
        w=stacked(w, byte_place, "i1") if weight == "b" else nibbles.astype("u1"),
        table=tables,
    )
    store = (
        f"; bias = mxmem2(r2); mxmem(r3,r6):after:retain{cm}.ub = acc; r2 = add(r2,#256); r3 = add(r3,#2048)"
    )
    got = unit.run(
        f"{{ activation.ub = mxmem(r0,r4):deep{cm}; weight.{weight} = mxmem(r1,r5) }}" + store * 4,
        0x17FF,
        0x17FF,
    )
    assert np.array_equal(
        got.reshape(4, -1).T.copy().view("<u4")[:, 0], scattered(a @ w + bias, place, "i8").astype("u4")
    )


def test_a_window_of_rows_by_64_columns_fills_both_accumulators(unit):
    a, w = RNG.integers(0, 256, (128, 32)), RNG.integers(-128, 128, (32, 64))
    tiles = np.concatenate([a[:64], np.zeros((64, 32)), a[64:]]).astype("u1")
    unit.put(
        a=tiles,
        w=stacked(np.concatenate(np.hsplit(w, 2)), byte_place, "i1"),
        table=table(0x3C00 | 1 << 22, 999),
    )
    store = "mxmem(r3,r6):after:cm:sat.ub = acc; r3 = add(r3,#2048)"
    multiply = "{ activation.ub = mxmem(r0,r4):single:cm; weight.b = mxmem(r1,r5):deep }"
    got = unit.run(
        f"{multiply}; mxswapacc; {store}; {store}; {store}",
        0x17FF,
        a=3 * 128,
    )
    expected = np.clip((a[12:76] @ w + 999 + 256) // 512, 0, 255)
    assert np.array_equal(
        got[:6144].reshape(3, 64, 32), [expected[:, 32:], expected[:, :32], np.full((64, 32), 2)]
    )


def test_a_multiply_reads_registers_as_its_packet_began_and_may_end_a_loop(unit):
    unit.put(a=np.repeat(np.arange(1, 9, dtype="f2"), 1024), w=np.ones(1024, "f2"), table=table(0x3C00))
    cycles = []
    for trips in (4, 8):
        loop = f"loop0(1f,#{trips}); 1: {{ r0 = add(r0,#2048); {HALVES[1:]}:endloop0"
        assert set(unit.run(f"{loop}; {CONVERT.format(2)}")[:2048].view("f2")) == {16 * trips * (trips + 1)}
        cycles.append(unit.last.core_cycles)
    assert cycles[1] - cycles[0] == 4 * 13


@pytest.mark.parametrize(
    ("kind", "words", "body", "options"),
    [
        ("not-vtcm", "outside VTCM", f"r1 = r29; {HALVES}", {}),
        ("misaligned", "2048", HALVES, {"a": 128}),
        ("misaligned", "2048", f"r3 = add(r3,#1024); {CONVERT.format(2)}", {}),
        ("misaligned", "256", "r2 = add(r2,#128); bias = mxmem2(r2)", {}),
        ("hmx-boundary", "256 KiB", HALVES, {"a": 0x3F800, "a_range": 0xFFF, "w_range": 0xFFF}),
        ("unsupported", "33 tiles", HALVES, {"a_range": 0x107FF, "w_range": 0x107FF}),
        ("unsupported", "needs 4096 bytes", HALVES, {"a_range": 0xFFF}),
        ("unsupported", "floats with integers", BYTES.replace("weight.b", "weight.hf"), {}),
        ("unsupported", "cvt.ub", "cvt.ub = acc(r6)", {}),
        ("uninitialised", "cleared", HALVES, {"start": "mxclracc"}),
        ("uninitialised", "bias", CONVERT.format(2), {"start": "mxclracc.hf"}),
        ("uninitialised", "converted", "mxmem(r3,r6) = cvt", {}),
    ],
)
def test_faults(unit, kind, words, body, options):
    unit.put(table=table(0x3C00))
    with fault(kind, words):
        unit.run(body, **options)


@pytest.mark.parametrize(
    ("kind", "options"), [("hmx-power", {"powered": False}), ("hmx-lock", {"locked": False})]
)
def test_the_unit_needs_its_vote_and_its_lock(kind, options):
    with fault(kind, "mxclracc"):
        Unit(**options).run("nop")
