"""The forms that llvm-mc 22 lacks, against the words that their witnesses give."""

import struct

import pytest

from hvxdsl.asm import assemble, decode_packet, disassemble
from hvxdsl.isa import Target, table
from hvxdsl.sim import Machine
from tests.asm.support import only_error

# The first six are the SDK assembler's, by llvm-project issue 221485. The rest follow qualcomm/qemu's table.
NON_TEMPORAL = {
    "memb(r2++#1):nt = r3": 0xAA02C308,
    "memw(r2++#4):nt = r3": 0xAA82C308,
    "if (p0) memw(r2++#4):nt = r3": 0xAA82E308,
    "if (!p0) memw(r2++#4):nt = r3": 0xAA82E30C,
    "dczeroa(r2):nt": 0xA0C2E000,
    "dcfetch(r2+#0):nt": 0x9402E000,
    "memh(r31++#-2):nt = r0": 0xAA5FC078,
    "memd(r2++#8):nt = r5:4": 0xAAC2C408,
    "if (p3) memb(r2++#1):nt = r3": 0xAA02E30B,
    "if (!p1) memb(r2++#1):nt = r3": 0xAA02E30D,
    "if (p2) memh(r2++#2):nt = r3": 0xAA42E30A,
    "if (!p0) memh(r2++#2):nt = r3": 0xAA42E30C,
    "if (p0) memd(r2++#56):nt = r5:4": 0xAAC2E438,
    "if (!p0) memd(r2++#8):nt = r5:4": 0xAAC2E40C,
}


@pytest.mark.parametrize(("text", "word"), NON_TEMPORAL.items())
def test_a_non_temporal_form_is_new_in_v79(text, word):
    code = struct.pack("<I", word)
    assert assemble(text, Target(79)).text == code
    assert f"{{ {text} }}" in disassemble(code, Target(81))
    assert "needs v79" in only_error(text, Target(75)).message


def test_every_added_form_has_a_word_here():
    tested = {decode_packet(struct.pack("<I", word)).instructions[0].form for word in NON_TEMPORAL.values()}
    assert tested == {form for form in table().forms.values() if form.witness and not form.is_hmx}


def test_no_added_form_shares_a_word_with_another():
    forms = [form for form in table().forms.values() if not form.is_duplex_half]
    for added in (form for form in forms if form.witness):
        assert [form for form in forms if not (form.bits ^ added.bits) & form.mask & added.mask] == [added]


def test_a_fetch_needs_no_offset_and_stores_keep_their_order():
    assert assemble("dcfetch(r2):nt", Target(79)).text == struct.pack("<I", 0x9402E000)
    code = assemble("{ memw(r2++#4):nt = r3; memb(r4++#1):nt = r3 }", Target(79)).text
    assert code == struct.pack("<2I", 0xAA824308, 0xAA04C308)


@pytest.mark.parametrize("text", NON_TEMPORAL)
def test_a_non_temporal_form_runs_as_its_plain_twin(text):
    def outcome(line):
        setup = "r6 = r31; r7 = r0; r2 = r0; r31 = r0; r0 = #7; r3 = #-3; r5:4 = combine(#5,#4); p3:0 = r1"
        source = f"{setup}\n{line}\nr0 = add(r2,r31); r0 -= asl(r7,#1); jumpr r6"
        memory = machine.allocate(128)
        machine.write(memory.address, bytes(range(128)))
        code = machine.load_code(assemble(source, Target(79)).text)
        results = [machine.call(code.base, memory.address + 64, 0).value]
        results += [machine.call(code.base, memory.address + 32, -1).value]
        return results, memory.bytes.tobytes()

    with Machine() as machine:
        assert outcome(text) == outcome(text.replace(":nt", ""))
