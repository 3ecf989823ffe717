"""Every form and alias against llvm-mc, at its boundaries, at random, and just outside its range."""

import random
import re
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvxdsl.asm import decode_packet
from hvxdsl.asm.objects.section import pack_words
from hvxdsl.asm.packets.packet import Packet
from hvxdsl.errors import HvxError
from hvxdsl.isa import ARCHITECTURES, Form, Instruction, Target, table
from tests.oracles import tool
from tools.differential import golden
from tools.differential.samples import (
    EVERYTHING,
    UNREADABLE,
    boundary_values,
    every_spelling,
    packet_of,
    random_values,
)
from tools.differential.verdicts import compare, ours

FORMS = [form for form in table().forms.values() if form.witness is None]
READABLE = [each for each in every_spelling() if each.name != UNREADABLE]
WHOLE = [form for form in FORMS if not (form.is_duplex_half or form.is_compound)]


def test_boundary_operands_give_the_recorded_bytes():
    rows = golden.read("forms.tsv")
    verdicts = ours([packet for _, packet, _ in rows], EVERYTHING)
    assert [
        row for row, verdict in zip(rows, verdicts, strict=True) if verdict != bytes.fromhex(row[2])
    ] == []


def test_the_recorded_bytes_hold_every_form():
    decoded = {
        instruction.form.name
        for _, _, code in golden.read("forms.tsv")
        for instruction in decode_packet(bytes.fromhex(code)).instructions
    }
    assert {form.name for form in FORMS} - decoded == {UNREADABLE}


def test_the_recording_is_of_todays_samples():
    samples = {packet_of(spelling, *values) for spelling in READABLE for values in boundary_values(spelling)}
    assert samples == {packet for _, packet, _ in golden.read("forms.tsv")}


def test_random_operands_give_llvm_mcs_bytes():
    rng = random.Random(1)
    packets = [packet_of(spelling, *random_values(spelling, rng)) for spelling in READABLE for _ in range(3)]
    outcomes = compare(tool("llvm-mc-22"), packets, EVERYTHING)
    assert [str(each) for each in outcomes if each.kind == "different"] == []
    assert sum(each.kind == "same bytes" for each in outcomes) > 0.99 * len(packets)


@pytest.mark.parametrize(
    "target",
    [*map(Target, ARCHITECTURES), Target(68, ieee_fp=True), Target(75, ieee_fp=True, audio=True)],
    ids=repr,
)
def test_each_target_has_the_forms_that_llvm_mc_gives_it(target):
    gated = [each for each in READABLE if each.first_arch > 68 or each.feature or "vdmpyw" in each.syntax]
    packets = [
        packet_of(each, *next(boundary_values(each)))
        for each in gated + READABLE[:: 1 if target == Target(68) else 20]
    ]
    outcomes = compare(tool("llvm-mc-22"), packets, target)
    assert {each.kind for each in outcomes} == {"same bytes", "both refuse"}


def test_the_text_of_the_recorded_bytes_is_llvms():
    """The bytes alone cannot show that a field's sign or scale is right."""
    forms = {form.name for form in WHOLE if not any(each.pc_relative for each in form.operands)}
    codes = [bytes.fromhex(code) for name, _, code in golden.read("forms.tsv") if name in forms]
    codes += [Instruction(table().forms[UNREADABLE], (3, 30)).encode()]
    text = "".join(f"[{' '.join(map(hex, code))}]\n" for code in codes)
    command = [tool("llvm-mc-22"), *EVERYTHING.llvm_options, "--disassemble"]
    output = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout

    def plain(statement):
        statement = re.sub(r"(?<=#)-?\d+", lambda match: str(int(match[0]) % 2**32), statement)
        return statement.replace("c8", "usr").replace("sgp1:0", "s1:0").strip()

    theirs = [plain(last) for last in re.findall(r"([^\n]*)\n\s*\}", output)]
    assert [plain(str(decode_packet(code).instructions[-1])) for code in codes] == theirs


def outside_values(operand):
    if operand.file is not None:
        return [number for number in range(-1, 33) if number not in operand.register_bits][:3]
    misaligned = [operand.minimum + 1] * (operand.step > 1)
    return [operand.minimum - operand.step, operand.maximum + operand.step, *misaligned, 2**32, -(2**31) - 4]


def test_a_value_outside_its_range_is_refused_or_extended_and_never_truncated():
    cases = []
    for form in WHOLE:
        values, _ = next(boundary_values(form))
        for index, operand in enumerate(form.operands):
            for value in outside_values(operand):
                changed = (*values[:index], value, *values[index + 1 :])
                if operand.file is None:
                    cases.append((form, index, changed))
                elif not operand.is_new:
                    with pytest.raises(HvxError, match="but must be"):
                        Instruction(form, changed).words()
    verdicts = ours([packet_of(form, values) for form, _, values in cases], EVERYTHING)
    accepted = 0
    for (form, index, values), verdict in zip(cases, verdicts, strict=True):
        if isinstance(verdict, str):
            assert re.search(r"-?\d+\.\.\d+|needs #", verdict), verdict
            continue
        # Another form may have the same syntax, but the value must be there whole.
        decoded = decode_packet(verdict).instructions[-1]
        shown = [int(number, 0) % 2**32 for number in re.findall(r"(?<![\w:])-?\d\w*", str(decoded))]
        assert values[index] % 2**32 in shown and -(2**31) <= values[index] < 2**32, (form, values)
        assert decoded.extended or decoded.form is not form
        accepted += 1
    assert 500 < accepted < len(cases) - 2000


@settings(max_examples=1500)
@given(st.sampled_from(WHOLE), st.randoms(use_true_random=True))
def test_decoding_undoes_encoding(form: Form, rng):
    values, extended = random_values(form, rng)
    if form.extendable is not None:
        values[form.extendable] = form.operands[form.extendable].wrap(values[form.extendable])
    instruction = Instruction(form, tuple(values), extended or form.always_extended)
    if form.new_operand is None:
        code = instruction.encode()
    else:
        operand, number = form.operands[form.new_operand], values[form.new_operand]
        producer = Instruction(table().forms["V6_vnot" if operand.file == "V" else "A2_aslh"], (number, 9))
        predicate = [Instruction(table().forms["C2_cmpeq"], (values[0], 9, 9))] * ("if_new" in form.traits)
        code = pack_words(Packet.of([*predicate, producer, instruction], 81).words())
    assert decode_packet(code).instructions[-1] == instruction


def test_targets_are_parsed_and_checked():
    assert (
        Target.parse("V79", ieee_fp=True)
        == replace(Target.parse("hexagonv79"), ieee_fp=True)
        == Target(79, True)
    )
    for name in ("v66", "v74", "", "73x"):
        with pytest.raises(HvxError, match="one of v68, v69"):
            Target.parse(name)
