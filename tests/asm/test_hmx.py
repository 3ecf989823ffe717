"""The matrix unit's forms and packet rules, against the words that their witnesses give."""

import struct

import pytest

from hvxdsl.asm import assemble, decode_packet, disassemble
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.encoders import Function, R, hmx
from hvxdsl.isa import Target, table
from tests.asm.support import only_error

HMX = Target(hmx=True)
# Those on r0 alone are in LLVM's tests. The others are from the encoding table of qualcomm/qemu.
WORDS = {
    "{ activation.hf = mxmem(r0,r0); weight.hf = mxmem(r0,r0) }": "920040e4 9200e0ef",
    "{ activation.hf = mxmem(r0,r0):deep; weight.hf = mxmem(r0,r0):deep }": "920040e2 9200e0f4",
    "{ weight.hf = mxmem(r0,r0); activation.hf = mxmem(r0,r0):single }": "920040f8 9200e0ef",
    "bias = mxmem2(r0); mxmem2(r0) = bias; mxclracc.hf": "9200c3fe a6e0c016 a6e0c013",
    "cvt.hf = acc(r0); mxmem(r0,r0) = cvt": "a6e0da10 a6e0c018",
    "{ activation.ub = mxmem(r1,r2); weight.b = mxmem(r3,r4) }": "920142ec 9203e4e0",
    "{ activation.ub = mxmem(r1,r2):cm; weight.b = mxmem(r3,r4):deep }": "920142ed 9203e4e8",
    "{ activation.ub = mxmem(r1,r2):deep; weight.n = mxmem(r3,r4) }": "920142e0 9203e4e1",
    "{ activation.ub = mxmem(r1,r2):deep:cm; weight.n = mxmem(r3,r4):deep }": "920142e1 9203e4ee",
    "{ activation.ub = mxmem(r1,r2):single; weight.b = mxmem(r31,r30) }": "920142f0 921ffee0",
    "{activation.ub=mxmem(r1,r2):single:cm; r5 = r6; weight.b=mxmem(r3,r4)}": "70664005 920142f1 9203e4e0",
    "bias = mxmem(r1); mxclracc; mxswapacc; cvt.ub = acc(r1)": "9201c3ff a6e0c011 a6e0c014 a6e1d710",
    "mxmem(r1,r2):after.hf = acc; mxmem(r1,r2):after:retain.hf = acc": "a6e1e204 a6e1e20c",
    "mxmem(r1,r2):after:sat.ub = acc; mxmem(r1,r2):after:cm:sat.ub = acc": "a6e1c204 a6e1c205",
    "mxmem(r1,r2):after.ub = acc; mxmem(r1,r2):after:cm.ub = acc": "a6e1c206 a6e1c207",
    "mxmem(r1,r2):after:retain:sat.ub = acc; mxmem(r1,r2):after:retain:cm:sat.ub = acc": "a6e1c20c a6e1c20d",
    "mxmem(r1,r2):after:retain.ub = acc; mxmem(r1,r2):after:retain:cm.ub = acc": "a6e1c20e a6e1c20f",
}


def code_of(words):
    return b"".join(struct.pack("<I", int(word, 16)) for word in words.split())


@pytest.mark.parametrize(("text", "words"), WORDS.items())
def test_text_gives_the_witnessed_words_and_back(text, words):
    assert assemble(text, HMX).text == code_of(words)
    listing = disassemble(code_of(words), HMX)
    assert ".word" not in listing and assemble(listing, HMX).text == code_of(words)
    assert ".word" in disassemble(code_of(words))


def test_every_form_has_a_word_here():
    code, offset, seen = code_of(" ".join(WORDS.values())), 0, set()
    while offset < len(code):
        packet = decode_packet(code, offset)
        seen, offset = seen | {each.form for each in packet.instructions}, offset + packet.size
    assert {form for form in table().forms.values() if form.is_hmx} <= seen


@pytest.mark.parametrize(
    ("text", "target", "words"),
    [
        ("mxclracc", Target(), "Allow it with --hmx"),
        ("cvt.hf = acc(r0)", Target(69, hmx=True), "needs v73"),
        ("activation.hf = mxmem(r0,r1)", HMX, "needs a weight in its packet"),
        ("{ weight.b = mxmem(r0,r1); r2 = memw(r3) }", HMX, "needs an activation in its packet"),
        ("{ activation.hf = mxmem(r0,r1); weight.hf = mxmem(r2,r3); r4 = memw(r5) }", HMX, "too few slots"),
        ("{ mxclracc; mxclracc.hf }", HMX, "too few slots"),
        ("activation.ub = mxmem(r0,r1):above", HMX, "`activation.ub = mxmem(r0,r1):above` is no HMX form"),
        ("weight.f8 = mxmem(r0,r1)", HMX, "too little evidence"),
        ("mxmem(r0,r1):after:sat.uh = acc:2x1", HMX, "too little evidence"),
        ("cvt.f8 = acc(r0)", HMX, "too little evidence"),
    ],
)
def test_what_is_refused(text, target, words):
    assert words in str(only_error(text, target))


def test_a_lone_half_of_a_multiply_is_illegal_in_bytes_too():
    assert "needs a weight" in broken_rule(decode_packet(code_of("9200c0e4")))


def test_the_units_words_remain_free_as_symbols():
    assert assemble("bias = 5; acc = bias + 1; cvt: r0 = #acc", HMX).text == assemble("r0 = #6").text


def test_encoders():
    function = Function("f", HMX)
    function.packet(hmx.weight_hf_mxmem_RR(R[2], R[3]), hmx.activation_hf_mxmem_RR(R[0], R[1]))
    assert function.encode() == code_of("920041e4 9202e3ef")
