"""Foreign libraries and object files, built by clang and ld.lld."""

import contextlib
import io
import struct
import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import hvxdsl as hx
from hvxdsl.fastrpc import Buffer, Scalars
from hvxdsl.sim import Machine, MissingImportError
from tests.oracles import tool
from tests.sim.guest import PROGRAMS, compile_library, fault, object_file

BUILDS = [
    "so -O2",
    "so -Os",
    "so -O0 -fno-use-init-array",
    "o -O2",
    "o -O2 -fcommon -fno-use-init-array",
    "o -Os -G0",
    "o -O2 -fPIC",
    "o -O0 -ffunction-sections",
]


def user_scale(call):
    value, wide = call.f32(), call.i64()
    return value * int(call.array(call.u32(), "i4", call.i32()).sum()) + (wide >> 40)


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    return compile_library(PROGRAMS / "functions.c", tmp_path_factory.mktemp("c") / "functions.so", "-O2")


@pytest.mark.parametrize("build", BUILDS)
def test_any_function_can_be_called(build, tmp_path):
    suffix, *flags = build.split()
    path = compile_library(PROGRAMS / "functions.c", tmp_path / f"functions.{suffix}", *flags)
    module = Machine(imports={"user_scale": user_scale}).load(path)

    assert module.call("globals", 5).value == 7 + 1000 + 25 + 3 + 4 + 120_000
    chosen = np.array([module.call("choose", i, -30).value for i in range(7)], "u4").view("i4")
    assert chosen.tolist() == [-19, -210, -30 ^ 99, -4, -2, (2**32 - 30) // 7, -1]
    many = module.call("many", 1, np.int64(-(1 << 40)), 4, np.int64(1 << 35 | 3), 8.0, np.float64(2.05), 300)
    assert many.value64 == 2**64 - (1 << 38) + 1 + 3 + 16 + 20 + 300
    assert module.call("busy", 1, 2, 3, 4, 5, 6).value == 12 + 14 + 96 + 15 + 35 + 101 + 44
    assert module.call("call_user", np.array([2, 4, 6], "i4")).value == 17

    x, y = np.arange(6, dtype=">f4").reshape(2, 3), np.ones((3, 2), "f4").T
    module.call("saxpy", 2.0, x, y, 6)
    assert np.array_equal(y, 1 + 2 * x)
    keys, text = np.array([3, 9, -2, 5], "i4"), np.zeros(64, "u1")
    module.call("sort", keys, 4)
    assert keys.tolist() == [9, 5, 3, -2]
    length = module.call("mixed_text", text).value
    assert text[:length].tobytes() == b"-3 ab 1099511627776 2.50"


def test_a_missing_strong_import_fails_the_open_by_name(functions):
    with pytest.raises(MissingImportError, match="nothing provides qsort, user_scale") as caught:
        Machine(imports={"qsort": None}).load(functions)
    assert caught.value.symbols == ("qsort", "user_scale")


def test_a_fault_in_an_import_is_blamed_on_its_call(functions):
    module = Machine(imports={"user_scale": user_scale}).load(functions)
    with fault("out-of-bounds", r"in user_scale: read of 12 bytes .*call_user\+0x") as caught:
        module.call("call_user", np.zeros(2, "i4"))
    assert "call" in caught.value.disassembly
    with pytest.raises(hx.HvxError, match=r"(?s)no symbol 'saxby'.*saxpy"):
        module.call("saxby")
    for argument in ("text", 1 << 32, np.array([None])):
        with pytest.raises(hx.HvxError):
            module.call("choose", argument, 0)


def test_program_headers_are_enough_and_newer_architectures_get_a_notice(functions):
    content = bytearray(functions.read_bytes())
    struct.pack_into("<II", content, 32, 0, 0x79)
    struct.pack_into("<HH", content, 48, 0, 0)
    log = []
    module = Machine(imports={"user_scale": user_scale}, log=log.append).load(bytes(content))
    assert module.call("globals", 0).value == 121_014
    assert len(log) == 1 and "V79" in log[0] and "V73 arithmetic" in log[0]


def test_one_module_imports_from_another_and_can_be_unloaded():
    machine = Machine()
    first = machine.load(object_file(".globl seven\nseven: r0 = #7"))
    second = machine.load(object_file("jump seven"))
    assert second.call("f").value == 7
    machine.unload(first)
    with fault("bad-jump"):
        second.call("f")


@pytest.mark.parametrize("suffix", ["so", "o"])
def test_a_corrupt_file_loads_or_is_refused_clearly(functions, suffix):
    content = functions.with_suffix(f".{suffix}").read_bytes()
    rng = np.random.default_rng(2)
    refused = 0
    for _ in range(120):
        damaged = np.frombuffer(content, "u1").copy()
        where = rng.choice(
            [rng.integers(0, 900, 3), rng.integers(0, len(content), 3), -rng.integers(1, 900, 3)]
        )
        damaged[where] = rng.integers(0, 256, 3)
        with Machine(imports={"user_scale": 0}, packet_budget=1000, log=len) as machine:
            refused += 1
            with contextlib.suppress(hx.HvxError):
                machine.load(
                    damaged[: rng.choice([len(content)] * 9 + [rng.integers(len(content))])].tobytes()
                )
                refused -= 1
    assert 10 < refused < 120


def test_a_c_skel_with_imports_and_threads_runs_through_the_shim(tmp_path):
    path = compile_library(PROGRAMS / "skel.c", tmp_path / "libdoubler_skel.so", "-O2")
    log = []
    with hx.load(path, machine=Machine(log=log.append)) as dsp:
        for vectors in (400, 7):
            words = np.arange(32 * vectors, dtype="u4")
            buffers = [Buffer(words), Buffer(words.nbytes), Buffer(8)]
            assert dsp.invoke(Scalars(2, 1, 2).word, buffers) == 0
            assert np.array_equal(buffers[1].bytes.view("u4"), 2 * words)
            assert buffers[2].bytes.view("u4").tolist() == [2 * words.sum(), 2 * words.sum() // vectors]
        assert dsp.invoke(Scalars(3, 1, 2).word, buffers) == 20
    assert log == ["skel.c:7: pool of 3", "goodbye"]


def test_section_headers_may_be_cut_off(functions):
    content = functions.read_bytes()
    cut = content[: int.from_bytes(content[32:36], "little")]
    assert Machine(imports={"user_scale": user_scale}).load(cut).call("globals", 0).value == 121_014


def test_packed_relocations_are_refused(functions, tmp_path):
    command = [tool("ld.lld-22"), "-shared", "--pack-dyn-relocs=android", functions.with_suffix(".o")]
    subprocess.run([*command, "-o", tmp_path / "packed.so"], check=True)
    with pytest.raises(hx.HvxError, match="packed relocations"):
        Machine(imports={"user_scale": user_scale}).load(tmp_path / "packed.so")


@pytest.mark.parametrize(
    "build", ["so -O2 -g", "so -O0 -gdwarf-4", "o -O1 -g -ffunction-sections", "o -gdwarf-4"]
)
def test_a_fault_names_its_line_of_c(build, tmp_path):
    suffix, *flags = build.split()
    source = tmp_path / "lines.c"
    source.write_text("int get(int *p) {\n  return p[4];\n}\nvoid put(int *p) {\n  p[4] = 1;\n}\n")
    content = compile_library(source, tmp_path / f"lines.{suffix}", *flags).read_bytes()
    module = Machine().load(content)
    for name, line in (("get", 2), ("put", 5)):
        with fault("out-of-bounds", rf"lines.c:{line}: .*\n.*p\[4\]"):
            module.call(name, np.zeros(4, "i4"))
    table = ELFFile(io.BytesIO(content)).get_section_by_name(".debug_line").data()
    with fault("out-of-bounds", "^read of 4 bytes"):
        Machine().load(content.replace(table, b"\xfe" * len(table))).call("get", np.zeros(4, "i4"))


def test_the_stack_protector_notices_zeros(tmp_path):
    source = tmp_path / "smash.c"
    source.write_text("void f(int n) { volatile char b[16]; while (n--) b[n] = 0; }")
    module = Machine().load(compile_library(source, tmp_path / "smash.so", "-fstack-protector-all", "-O1"))
    module.call("f", 16)
    with fault("abort", "beyond an array on its stack"):
        module.call("f", 24)


BY_VALUE = """
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>
HVX_VectorPair mix(HVX_Vector a, int n, HVX_VectorPair pair, HVX_Vector b, const int *m) {
  HVX_Vector low = Q6_Vw_vsub_VwVw(Q6_V_lo_W(pair), a), high = Q6_Vw_vsub_VwVw(Q6_V_hi_W(pair), b);
  return Q6_W_vcombine_VV(Q6_Vw_vadd_VwVw(high, Q6_V_vsplat_R(*m)), Q6_Vw_vasl_VwR(low, n));
}"""


def test_vectors_and_pairs_go_and_return_by_value_as_clang_expects(tmp_path):
    (tmp_path / "mix.c").write_text(BY_VALUE)
    module = Machine().load(compile_library(tmp_path / "mix.c", tmp_path / "mix.o", "-O2"))
    a, b, *pair = np.random.default_rng(0).integers(-999, 999, (4, 32), "i4")
    result = module.call("mix", 3, np.array([50], "i4"), vectors=[a, np.array(pair), b.astype(">i4")])
    assert np.array_equal(np.frombuffer(result.vectors, "i4"), [*(pair[0] - a) << 3, *pair[1] - b + 50])


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([np.zeros(31, "i4")], "vector 0 must be an array of 128 bytes"),
        ([np.zeros(32, "i4"), [0] * 32], "vector 1 must be an array"),
        ([np.zeros(64, "i4")] * 9, "vector 8 does not fit"),
    ],
)
def test_bad_vector_arguments_are_refused(vectors, message):
    with pytest.raises(hx.HvxError, match=message):
        Machine().load(object_file("nop")).call("f", vectors=vectors)


def test_an_import_that_phones_lack_is_noted_in_a_library_and_refused_in_a_skel(tmp_path):
    path = compile_library(PROGRAMS / "skel.c", tmp_path / "libdoubler_skel.so", "-O2", link=[])
    log = []
    Machine(log=log.append).load(path)
    assert len(log) == 1 and "imports what phones lack" in log[0] and "--wrap=malloc" in log[0]
    with pytest.raises(MissingImportError, match="--wrap=malloc") as refusal:
        hx.load(path)
    supplied = dict.fromkeys(refusal.value.symbols, lambda call: 0)
    assert Machine(imports=supplied).load(path, strict_imports=True).symbols
