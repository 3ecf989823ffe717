"""Builds the table's record of each form."""

from __future__ import annotations

import re
from dataclasses import replace

from hvxdsl.isa import ARCHITECTURES, Operand, Spelling, Target
from hvxdsl.isa.form import MULTIPLY0, MULTIPLY1, PERMUTE, SHIFT
from hvxdsl.isa.instruction import render
from tools.recover import llvm
from tools.recover.names import encoder_name
from tools.recover.operands import Record, flag, make_signed, recover_operands

# LLVM's instruction types, in the order of its enumeration.
_KIND_NAMES = """
    ALU32_2op ALU32_3op ALU32_ADDI ALU64 CJ CR CVI_4SLOT_MPY CVI_GATHER CVI_GATHER_DV CVI_GATHER_RST
    CVI_HIST CVI_SCATTER CVI_SCATTER_DV CVI_SCATTER_NEW_RST CVI_SCATTER_NEW_ST CVI_SCATTER_RST CVI_VA
    CVI_VA_DV CVI_VM_LD CVI_VM_NEW_ST CVI_VM_ST CVI_VM_STU CVI_VM_TMP_LD CVI_VM_VP_LDU CVI_VP CVI_VP_VS
    CVI_VS CVI_VS_VX CVI_VX CVI_VX_DV CVI_VX_LATE CVI_ZW DUPLEX ENDLOOP EXTENDER J LD M MAPPING NCJ PSEUDO
    ST SUBINSN S_2op S_3op - - V2LDST V4LDST
"""
_KINDS = _KIND_NAMES.split()
# Each trait's bit in LLVM's target-specific flags.
_TRAITS = {
    "solo": 7,
    "alu_company_only": 8,
    "alu32_in_slot1": 9,
    "predicated": 10,
    "if_not": 11,
    "if_new": 12,
    "late_predicate": 13,
    "always_extended": 24,
    "lone_branch": 36,
    "may_branch_first": 37,
    "may_branch_second": 38,
    "no_store_in_slot1": 39,
    "float": 48,
    "accumulates": 54,
    "prefers_slot3": 55,
}
_FRONT, _MULTIPLIERS = PERMUTE | SHIFT, MULTIPLY0 | MULTIPLY1
# The units of an itinerary's last stage, as the pipes that they stand for.
_PIPES = {
    64: [PERMUTE],
    128: [SHIFT],
    192: [PERMUTE, SHIFT],
    768: [MULTIPLY0, MULTIPLY1],
    960: [PERMUTE, SHIFT, MULTIPLY0, MULTIPLY1],
    2048: [_FRONT],
    4096: [_MULTIPLIERS],
    6144: [_FRONT, _MULTIPLIERS],
    8192: [_FRONT | _MULTIPLIERS],
    16384: [_FRONT | _MULTIPLIERS],
}
# llvm-mc prints these but cannot read them, so their first architecture comes from clang's header.
_UNPARSED = {"V6_vconv_h_hf_rnd": 81}
# Aliases that are no intrinsic but are how people write the instruction, and so get an encoder.
_USEFUL_ALIAS = re.compile(r"A2_tfrp?[tf]|L[46]_(return|deallocframe)_map|S6_allocframe|J2_trap1")
_FEATURES = ("ieee_fp", "audio", "cabac")


def _resources(stages: list[int]) -> tuple[int, list[int]]:
    return stages[0], _PIPES.get(stages[-1], []) if len(stages) > 1 else []


def spelling_record(opcode: Record, intrinsic: llvm.Intrinsic | None) -> Record:
    syntax, operands = recover_operands(opcode, intrinsic and intrinsic.syntax)
    record = {"name": opcode["name"], "syntax": syntax, "operands": operands}
    module = "hvx" if opcode["name"].startswith("V6_") else "scalar"
    if intrinsic is not None:
        record["encoder"] = f"{module}.{intrinsic.name}"
    elif _USEFUL_ALIAS.match(opcode["name"]) if opcode["pseudo"] else _kind(opcode) != "SUBINSN":
        record["encoder"] = f"{module}.{encoder_name(opcode['name'], syntax)}"
    return record


def _kind(opcode: Record) -> str:
    return _KINDS[flag(opcode, 0, 7)]


def form_record(opcode: Record, intrinsic: llvm.Intrinsic | None) -> Record:
    record = spelling_record(opcode, intrinsic)
    fields = sum(1 << position for operand in record["operands"] for position in operand["positions"])
    stages = opcode["units"]["73"]
    slots, pipes = _resources(stages)
    traits = [name for name, position in _TRAITS.items() if flag(opcode, position)]
    traits += [name for name in ("load", "store", "call", "return") if opcode[name]]
    traits += ["jump"] * opcode["branch"]
    return {
        **record,
        "bits": f"{opcode['word'] & ~fields:08x}",
        "kind": _kind(opcode),
        "slots": slots,
        "blocked_slots": sum(units for units in stages[1:] if units < 16),
        "pipes": pipes,
        "access_bytes": (0, 1, 2, 4, 8, 128)[flag(opcode, 43, 4)],
        "implicit_reads": opcode["implicit_reads"],
        "implicit_writes": opcode["implicit_writes"],
        "traits": traits,
        "older_resources": [
            [int(arch), *_resources(units)]
            for arch, units in sorted(opcode["units"].items())
            if _resources(units) != (slots, pipes)
        ],
    }


def statement(record: Record, values: list[int] | None = None) -> str:
    """The text of a form or alias, by default with each operand at its lowest value but one."""
    operands = tuple(Operand(**operand) for operand in record["operands"])
    if values is None:
        values = [operand.choices[1] if operand.file else operand.step for operand in operands]
    return render(Spelling(record["name"], record["syntax"], operands), tuple(values))


def _has_text(record: Record) -> bool:
    return record.get("kind") not in ("CJ", "SUBINSN") and record["name"] not in _UNPARSED


def in_packet(record: Record, values: list[int]) -> str:
    """The statement, after whatever must produce its `.new` operands."""
    producers = []
    for operand, value in zip(record["operands"], values, strict=True):
        if f"{operand['name']}.new" in record["syntax"]:
            file = operand["file"].lower()
            producers.append(f"p{value} = cmp.eq(r31,r31)" if file == "p" else f"{file}{value} = {file}31")
    return "; ".join([*producers, statement(record, values)])


def _register_near(operand: Record, number: int) -> int:
    return min(operand.get("choices", [0]), key=lambda choice: abs(choice - number))  # type: ignore[no-any-return]


def find_signed_immediates(records: list[Record]) -> None:
    """The encoder shows a field's bits but not its sign, so ask the disassembler about its top bit."""
    probes = []
    for record in records:
        operands = record["operands"]
        for operand in operands:
            if "file" in operand or operand.get("extendable") or operand["pc_relative"]:
                continue
            if _has_text(record):
                values = [_register_near(each, 4 * index) for index, each in enumerate(operands)]
                probes.append((record, operand, in_packet(record, values)))
            elif record["name"] == "SS2_stored_sp":
                make_signed(operand)
    packets = llvm.encodings([text for _, _, text in probes])
    assert packets is not None
    changed = []
    for (record, operand, _), packet in zip(probes, packets, strict=True):
        word = int.from_bytes(packet[-4:], "little") | 1 << operand["positions"][-1]
        # The text of one combine(#,#) gives the other.
        word = word | int(record["bits"], 16) if record["name"] == "A4_combineii" else word
        changed.append(packet[:-4] + word.to_bytes(4, "little"))
    for (_, operand, _), text in zip(probes, llvm.last_statements(changed), strict=True):
        if "#-" in text:
            make_signed(operand)


def find_requirements(records: list[Record]) -> None:
    """Fill in each record's first architecture and feature."""
    written = [record for record in records if _has_text(record)]
    statements = [statement(record) for record in written]

    def accepted(target: Target) -> set[str]:
        verdicts = llvm.recognised(statements, target)
        return {record["name"] for record, verdict in zip(written, verdicts, strict=True) if verdict}

    by_arch = {arch: accepted(replace(llvm.EVERYTHING, arch=arch)) for arch in ARCHITECTURES}
    without = {feature: accepted(replace(llvm.EVERYTHING, **{feature: False})) for feature in _FEATURES}
    for record in written:
        having = [arch for arch in ARCHITECTURES if record["name"] in by_arch[arch]]
        assert having == [arch for arch in ARCHITECTURES if arch >= having[0]], record["name"]
        record["first_arch"] = having[0]
        record["feature"] = next((name for name in _FEATURES if record["name"] not in without[name]), None)
    for record in records:
        if record["name"] in _UNPARSED:
            record["first_arch"] = _UNPARSED[record["name"]]
