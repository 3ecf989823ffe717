"""The five forms that a library is saved as."""

import subprocess

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.elf.signature import TensorSpec, Variant
from hvxdsl.encoders import R, scalar
from hvxdsl.isa import Target
from hvxdsl.sim import Machine
from hvxdsl.skel import Options
from tests.oracles import tool
from tests.skel.bodies import body, doubling, doubling_body, link, ramp, sharing

STRICT = [
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wconversion",
    "-Wshadow",
    "-Wcast-qual",
    "-Werror",
    "-fsyntax-only",
]


def empty(*inputs, name="empty", parameters=None):
    """A library that does nothing with its tensors."""
    variant = Variant((1,), inputs, (TensorSpec("out", "f16", (3,)),))

    def emit(code, draft):
        code.packet(scalar.R_equals_I(R[0], 0), scalar.jumpr_R(R[31]))

    return link(name, [body(variant, emit)], Options(), parameters or {})


@pytest.mark.parametrize("make", [lambda: doubling(33, 5000), lambda: sharing(4, power="max")])
def test_llvm_mc_gives_the_bytes_of_the_bin_which_are_those_of_the_so(make, tmp_path):
    for suffix in ("s", "bin", "so"):
        make().save(tmp_path / f"k.{suffix}")
    options = Target().llvm_options
    subprocess.run(
        [tool("llvm-mc-22"), *options, "-filetype=obj", "k.s", "-o", "k.o"], cwd=tmp_path, check=True
    )
    for source in ("k.o", "k.so"):
        command = [tool("llvm-objcopy-22"), "-O", "binary", "-j", ".text", source, "text"]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert (tmp_path / "text").read_bytes() == (tmp_path / "k.bin").read_bytes()
    assert ".word" not in (tmp_path / "k.s").read_text()


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(hx.HvxError, match=r"\.so, \.o, \.h, \.s, \.bin"):
        doubling().save(tmp_path / "k.dll")
    assert not list(tmp_path.iterdir())


def test_capacities_that_a_call_could_not_tell_apart_are_refused():
    with pytest.raises(hx.HvxError, match="same geometry"):
        link("twice", [doubling_body(5), doubling_body(5)], Options(), {})


@pytest.mark.parametrize("name", ["a b", 'a"b', "a;rm", "a*/", "$(x)", "a\n", "1a", "é", "", "a" * 101])
def test_a_name_that_is_no_identifier_is_refused(name):
    with pytest.raises(hx.HvxError, match="the tensor name"):
        TensorSpec(name, "f32", (1,))
    with pytest.raises(hx.HvxError, match="the kernel name"):
        empty(name=name)


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99", "-xc"], ["g++", "-std=c++11", "-xc++"]])
def test_headers_compile_cleanly_together_whatever_their_names_and_parameters(compiler, tmp_path):
    names = ["int", "class", "handle", "geometry", "workspace", "x", "X", "i", "linux"]
    tensors = [TensorSpec(name, "u8", (i,) if i else ()) for i, name in enumerate(names)]
    parameters = {"text": '*/ #error escaped /* "\n??/\\', "größe": 1.5}
    empty(*tensors, name="for", parameters=parameters).save(tmp_path / "a.h")
    doubling(33, 100).save(tmp_path / "b.h")
    sharing(2).save(tmp_path / "c.h")
    checks = "TWICE_X_STRIDE == 128 && TWICE_33_Y_BYTES == 512 && TWICE_Y_DIM1 == 100 && FOR_X_DIM0 == 6"
    source = "".join(f'#include "{name}.h"\n' for name in "abca") + f"char sizes[{checks} ? 1 : -1];\n"
    subprocess.run(
        [tool(compiler[0]), *compiler[1:], *STRICT, "-"], input=source.encode(), cwd=tmp_path, check=True
    )


SKEL_AROUND_OBJECTS = """
#include "twice.h"
#include "sharing.h"
int call_twice(uint32_t frames, const int32_t *x, const float *mask, void *workspace, int32_t *y) {
    uint32_t geometry[] = TWICE_GEOMETRY;
    geometry[0] = frames;
    return twice_kernel(geometry, x, mask, workspace, y);
}
int call_sharing(void *workspace, uint32_t *y) { return sharing_kernel(0, 40, workspace, y); }
"""


def test_the_object_file_links_into_a_c_skel_as_a_plain_function(tmp_path):
    for library in (doubling(64, 96), sharing(3, power="turbo")):
        for suffix in ("h", "o"):
            library.save(tmp_path / f"{library.signature.name}.{suffix}")
    (tmp_path / "skel.c").write_text(SKEL_AROUND_OBJECTS)
    clang = [tool("clang-22"), "--target=hexagon", "-mv73", "-O2", "-fPIC", "-ffreestanding", *STRICT[:-1]]
    subprocess.run([*clang, "-c", "skel.c"], cwd=tmp_path, check=True)
    linker = [tool("ld.lld-22"), "-shared", "skel.o", "twice.o", "sharing.o", "-o", "skel.so"]
    subprocess.run(linker, cwd=tmp_path, check=True)
    module = Machine().load(tmp_path / "skel.so")
    mask, workspace, y = np.ones(96, "f4"), np.zeros(40000, "u1"), np.zeros((2, 96), "i4")
    assert module.call("call_twice", 95, ramp(96), mask, workspace, y).value == 14
    assert module.call("call_twice", 96, 0, mask, workspace, y).value == 14
    assert not y.any()
    assert module.call("call_twice", 96, ramp(96), mask, workspace, y).value == 0
    assert np.array_equal(y, 2 * ramp(96))
    shares = np.zeros((2, 3), "u4")
    assert module.call("call_sharing", workspace, shares).value == 0
    assert shares[0].tolist() == [40, 41, 42]
    assert len(set(shares[1].tolist())) == 3


def test_the_plain_function_takes_its_later_arguments_from_the_stack(tmp_path):
    inputs = tuple(TensorSpec(f"s{i}", "i32", ()) for i in range(8))
    variant = Variant((), inputs, (TensorSpec("y", "i32", (8,), "dense"),))

    def emit(code, draft):
        code.packet(scalar.R_memw_RI(R[1], R[0], 8 * 9))
        for index in range(8):
            code.packet(scalar.R_memw_RI(R[2], R[0], 8 * (1 + index)))
            code.packet(scalar.R_memw_RI(R[2], R[2], 0))
            code.packet(scalar.memw_RIR(R[1], 4 * index, R[2]))
        code.packet(scalar.R_equals_I(R[0], 0), scalar.jumpr_R(R[31]))

    link("gather", [body(variant, emit)], Options(), {}).save(tmp_path / "k.o")
    y = np.zeros(8, "i4")
    assert Machine().load(tmp_path / "k.o").call("gather_kernel", 0, *range(11, 19), y).value == 0
    assert y.tolist() == list(range(11, 19))
