"""What the loaders must do as a linker would, and what they must notice."""

import subprocess

import numpy as np
import pytest

from hvxdsl import HvxError
from hvxdsl.asm import assemble
from hvxdsl.elf.object_writer import write_object
from hvxdsl.elf.shared import SharedObject
from hvxdsl.isa import Target
from hvxdsl.lint import check_library
from hvxdsl.sim import Machine
from tests.oracles import tool
from tests.sim.guest import compile_library, fault, load, object_file


def linked(folder, body, *flags):
    (folder / "f.o").write_bytes(object_file(body))
    subprocess.run([tool("ld.lld-22"), "-shared", *flags, "f.o", "-o", "f.so"], cwd=folder, check=True)
    return folder / "f.so"


@pytest.mark.parametrize("flags", [[], ["-z", "rel"]])
def test_addends_absolute_symbols_and_unused_imports(tmp_path, flags):
    body = """.globl unused, limit, numbers; .set limit, 700
        allocframe(#0); call seven@PLT; deallocframe
        r1 = add(pc,##.Lpointers@PCREL); r3:2 = memd(r1); r1 = memw(r1+#8)
        r2 = memw(r2); r1 = memw(r1); r0 += add(r2,r3); r0 = add(r0,r1)
        .data; .p2align 3; .Lpointers: .word numbers+4, limit+5, .Llocal+4
        numbers: .word 1, 20000; .Llocal: .word 2, 300000; .text"""
    module = Machine(imports={"seven": lambda call: 7}).load(linked(tmp_path, body, *flags))
    assert (module.call("f").value, module.symbol("limit")) == (320_712, 700)
    findings = [each.message for each in check_library(SharedObject.read(tmp_path / "f.so"), Target(), "f")]
    assert not any("unused" in each for each in findings)
    assert any("-z rel" in each for each in findings) == bool(flags)


def test_rel_may_show_in_the_jump_slots_alone(tmp_path):
    path = linked(tmp_path, "jump seven@PLT", "-z", "rel")
    assert Machine(imports={"seven": lambda call: 7}).load(path).call("f").value == 7


def test_objects_share_strong_weak_and_common_symbols_but_not_local_ones():
    texts = [
        """.globl f, unused; .weak choice; .comm total,4,4
        f: r0 = memw(##own); memw(##total) = r0; jump g
        .data; own: .word 1; choice: .word 20""",
        """.globl g, choice; .comm total,8,8
        g: r0 = memw(##total); r1 = memw(##own); r2 = memw(##choice); r0 += add(r1,r2); jumpr r31
        .data; own: .word 300; choice: .word 4000""",
    ]
    first, second = (write_object(assemble(text)) for text in texts)
    for files in ([first, second], [second, first]):
        assert Machine().load(files).call("f").value == 4301
    with pytest.raises(HvxError, match="both define"):
        Machine().load([first, second, second])


def test_slack_follows_each_array_and_is_not_an_output():
    _, module = load("v0 = vmem(r0); vmem(r1) = v0")
    source, target = np.arange(5, dtype="u4"), np.zeros(5, "u4")
    with fault("out-of-bounds"):
        module.call("f", source, target, slack=107)
    module.call("f", source, target, outputs=[target], slack=500)
    assert target.tolist() == source.tolist()


@pytest.mark.parametrize(
    "body",
    [
        "V spare[4]; spare[0] = x[0] + x[1]; other(spare); y[0] = spare[1] + x[2];",
        "for (int i = 0; i < n; i++) y[i] = x[9 * i] + x[i];",
        "y[n] = x[0] + x[1];",
    ],
)
@pytest.mark.parametrize("length", [64, 128])
def test_code_for_64_byte_vectors_is_noticed(tmp_path, body, length):
    head = f"typedef int V __attribute__((vector_size({length}))); void other(V *);"
    (tmp_path / "f.c").write_text(f"{head} void f(V *x, V *y, int n) {{ {body} }}")
    flags = ["-O2", "-fno-unroll-loops", f"-mhvx-length={length}B"]
    library = compile_library(tmp_path / "f.c", tmp_path / "f.so", *flags)
    for path in (library, library.with_suffix(".o")):
        log = []
        Machine(log=log.append, imports={"other": 0}).load(path)
        assert ["64-byte" in line for line in log] == [True] * (length == 64)
    kinds = [each.kind for each in check_library(SharedObject.read(library), Target(), "f")]
    assert ("vector-length" in kinds) == (length == 64)
