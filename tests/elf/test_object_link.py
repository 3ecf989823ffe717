"""Libraries that we link ourselves, and objects that ld.lld links, run in the simulator."""

import subprocess

import numpy as np
import pytest

from hvxdsl.asm import assemble
from hvxdsl.elf.object_link import link_shared
from hvxdsl.elf.object_writer import write_object
from hvxdsl.errors import HvxError
from hvxdsl.sim import Machine
from tests.asm.support import compiled
from tests.oracles import tool


def linked_by_us(source, folder):
    return link_shared(source, "library.so")


def linked_by_lld(source, folder):
    (folder / "a.o").write_bytes(write_object(source))
    subprocess.run([tool("ld.lld-22"), "-shared", "a.o", "-o", "a.so"], cwd=folder, check=True)
    return (folder / "a.so").read_bytes()


@pytest.mark.parametrize("link", [linked_by_us, linked_by_lld])
@pytest.mark.parametrize(
    "flags", ["-O0 -fPIC", "-O2 -fPIC", "-Os -fPIC -fcommon -ffunction-sections -fdata-sections -g"]
)
def test_compiled_c_computes_what_its_source_says(link, flags, tmp_path):
    with Machine() as machine:
        module = machine.load(link(assemble(compiled("library.c", flags)), tmp_path))
        arguments = [5 * 8, 1, 1, 2, 10, 3, 11, 4, 5, 5, 7]
        results = [module.call("compute", argument).value for argument in arguments]
        assert results == [25, 1005, 1010, 3, 30, ord("b"), ord("d"), 8, 0, 1, 20]
        assert machine.read(module.symbol("offset"), 4) == (1010).to_bytes(4, "little")
        source, copy = np.arange(9, dtype="u1"), np.zeros(9, "u1")
        module.call("copy", copy, source, 9)
        assert copy.tolist() == source.tolist()


def test_late_constants_pairs_and_local_table_slots_are_filled():
    text = """
    .globl f
    f: { r1 = #LATE; r2 = #1 }
       r3 = add(pc,##_GLOBAL_OFFSET_TABLE_@PCREL)
       r4 = memw(r3+##second@GOT)
       r4 = memw(r4+#0)
       r5 = memw(r3+##first@GOTREL)
       r6.h = #hi(LATE)
       r6.l = #lo(LATE)
       r0 = add(r1,r4)
       r0 += add(r5,r6)
       jumpr lr
    .data
    first: .word 20
    second: .word 300
    .set LATE, 0x123456
    """
    with Machine() as machine:
        assert machine.load(link_shared(assemble(text), "f.so")).call("f").value == 2 * 0x123456 + 320


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("nop\nr0 = ##x\nx: nop", "<text>:2:1: error: the address of a label in .text is not known until"),
        ("r0 = add(pc,##outside@PCREL)", "outside@GOT"),
        ("r0 = memw(gp+#x)", "small data"),
        ('.section .tbss,"awT",@nobits\n.word 0', "thread-local"),
        (".section .init_array\n.word f", "constructors"),
        (".data\n.p2align 13\n.word 0", "at most 4096"),
    ],
)
def test_what_a_library_cannot_hold_is_refused(text, words):
    with pytest.raises(HvxError) as raised:
        link_shared(assemble(text), "f.so")
    assert words in str(raised.value)
