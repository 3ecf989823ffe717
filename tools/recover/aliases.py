"""Finds what each of LLVM's pseudo-instructions stands for, by assembling it."""

from __future__ import annotations

import random
from concurrent.futures import ThreadPoolExecutor

from hvxdsl.isa import Form, Table
from tools.recover import llvm
from tools.recover.forms import in_packet
from tools.recover.operands import Record

_PROBES = 6
# Aliases whose values choose the form (see hvxdsl/isa/aliases.py), with the ranges of their immediates.
_COMPUTED: dict[str, list[Record]] = {
    "A2_addsp": [],
    "A4_boundscheck": [],
    "M2_vrcmpys_acc_s1": [],
    "M2_vrcmpys_s1": [],
    "M2_vrcmpys_s1rp": [],
    "A2_tfrpi": [{"extendable": True, "minimum": -128, "maximum": 127}],
    "C2_cmpgei": [{"minimum": -128, "maximum": 127}],
    "C2_cmpgeui": [{"maximum": 255}],
    "M2_mpysmi": [{"extendable": True, "minimum": -255, "maximum": 255}],
    "S2_asr_i_p_rnd_goodsyntax": [{"maximum": 63}],
    "S2_asr_i_r_rnd_goodsyntax": [{"maximum": 31}],
    "S5_asrhub_rnd_sat_goodsyntax": [{"maximum": 15}],
    "S5_vasrhrnd_goodsyntax": [{"maximum": 15}],
    **{f"S2_tableidx{size}_goodsyntax": [{"maximum": 15}, {"maximum": 31}] for size in "bhwd"},
}
# Intrinsics that the compiler turns into a copy, with the register of the pair that each takes.
_HALVES = {"V6_hi": 1, "V6_lo": 0}


def _probe_values(record: Record, generator: random.Random) -> list[int]:
    """Registers so far apart that the result shows where each went."""
    spaced = generator.sample(range(0, 28, 4), 7)
    values = []
    for operand in record["operands"]:
        if "file" not in operand:
            values.append(
                generator.randrange(2) if "allocframe" not in record["syntax"] else 8 * generator.randrange(9)
            )
            values[-1] *= 4 if operand["pc_relative"] else 1
        elif len(operand["choices"]) > 8:
            values.append(spaced.pop())
        else:
            values.append(
                generator.choice([each for each in operand["choices"] if each not in values] or [0])
            )
    return values


def _source(
    record: Record, form: Form, position: int, probes: list[list[int]], words: list[int]
) -> list[int | None]:
    operand = form.operands[position]
    kindred = [index for index, each in enumerate(record["operands"]) if each.get("file") == operand.file]
    if operand.is_new:
        return [kindred[-1], 0]
    results = [operand.decode(word) for word in words]
    for index in kindred:
        for offset in (0, 1):
            if results == [values[index] + offset for values in probes]:
                return [index, offset]
    assert len(set(results)) == 1, f"{record['name']} is no plain alias of {form.name}"
    return [None, results[0]]


def _resolve(record: Record, table: Table) -> Record | None:
    immediates = [operand for operand in record["operands"] if "file" not in operand]
    if record["name"] in _COMPUTED:
        for operand, limits in zip(immediates, _COMPUTED[record["name"]], strict=True):
            operand |= limits
        return record
    if record["name"] in _HALVES:
        return {
            **record,
            "form": "V6_vassign",
            "sources": [[0, 0], [1, _HALVES[record["name"]]]],
            "assembles": False,
        }
    generator = random.Random(record["name"])
    probes = [_probe_values(record, generator) for _ in range(_PROBES * 2)]
    packets = llvm.encodings([in_packet(record, values) for values in probes])
    if not packets:
        return None
    words = [int.from_bytes(packet[-4:], "little") for packet in packets]
    (form,) = (
        form
        for form in table.forms.values()
        if not form.is_duplex_half and all(word & form.mask == form.bits for word in words)
    )
    sources = [_source(record, form, position, probes, words) for position in range(len(form.operands))]
    for operand, (index, _) in zip(form.operands, sources, strict=True):
        if index is not None and operand.file is None:
            keys = ("minimum", "maximum", "step", "extendable")
            record["operands"][index] |= {key: getattr(operand, key) for key in keys}
        elif index is not None and operand.is_new and operand.file == "V":
            # Which lets it name vtmp.
            record["operands"][index]["is_new"] = True
    return {**record, "form": form.name, "sources": sources}


def resolve_aliases(records: list[Record], table: Table) -> list[Record]:
    """The records that llvm-mc assembles, each with its form. One process each, as some crash it."""
    with ThreadPoolExecutor(2) as pool:
        return [record for record in pool.map(lambda record: _resolve(record, table), records) if record]
