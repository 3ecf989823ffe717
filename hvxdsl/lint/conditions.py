"""Finds conditional writes of one register that must happen together, by tracking what predicates hold."""

from __future__ import annotations

import operator
import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from hvxdsl.asm import DecodedPacket
from hvxdsl.asm.packets.pairing import unpair
from hvxdsl.asm.packets.rules import Register, condition, registers, writes
from hvxdsl.isa import Instruction
from hvxdsl.lint.flow import Flow, calls

_COMPARE = re.compile(r"Pd = (!?)cmp\.(eq|gtu?)\(")
_RELATIONS = {"eq": operator.eq, "gt": operator.gt, "gtu": operator.gt}


class _Truth(NamedTuple):
    """A test of registers that have not changed since. With no test it is true, unless negated."""

    test: Hashable = None
    sources: tuple[Register | int, ...] = ()
    negated: bool = False

    def flipped(self, flip: bool) -> _Truth:
        return self._replace(negated=self.negated != flip)


_TRUE = _Truth()
# What is known on every path to a packet: constants in scalar registers, and the low bits of predicates.
_Known = dict[Register, int | _Truth]


def _truth(predicate: Register, known: _Known) -> _Truth:
    value = known.get(predicate)
    return value if isinstance(value, _Truth) else _Truth("bit 0", (predicate,))


def _compared(relation: str, sources: Sequence[Register | int]) -> _Truth:
    first, second = sources
    if isinstance(first, int) and isinstance(second, int):
        bias = 0 if relation == "gtu" else 1 << 31
        return _TRUE.flipped(not _RELATIONS[relation]((first + bias) % 2**32, (second + bias) % 2**32))
    return _TRUE.flipped(relation != "eq") if first == second else _Truth(relation, (first, second))


def _result(instruction: Instruction, known: _Known) -> int | _Truth | None:
    form, read = instruction.form, registers(instruction, written=False)
    operands = zip(form.operands, instruction.values, strict=True)
    sources: list[Register | int] = [value if isinstance(value := known.get(r), int) else r for r in read]
    sources += [value for operand, value in operands if operand.file is None and isinstance(value, int)]
    if form.name in ("A2_tfrsi", "A2_tfr"):
        return sources[0] if isinstance(sources[0], int) else None
    if form.name == "C2_tfrrp":
        return (
            _TRUE.flipped(not sources[0] & 1) if isinstance(sources[0], int) else _Truth("bit 0", (read[0],))
        )
    if form.name == "C2_not" or (form.name in ("C2_or", "C2_and") and read[0] == read[1]):
        return _truth(read[0], known).flipped(form.name == "C2_not")
    if form.name in ("C2_orn", "C2_andn", "C2_xor") and read[0] == read[1]:
        return _TRUE.flipped(form.name != "C2_orn")
    if (compare := _COMPARE.match(form.syntax)) and len(sources) == 2:
        return _compared(compare[2], sources).flipped(bool(compare[1]))
    return None


def _whole(packet: DecodedPacket) -> list[Instruction]:
    return [part for instruction in packet.instructions for part in unpair(instruction)]


def _results(packet: DecodedPacket, known: _Known) -> dict[Register, int | _Truth | None]:
    """In terms of the registers before the packet."""
    results: dict[Register, int | _Truth | None] = {}
    for instruction in _whole(packet):
        for register in writes(instruction):
            results[register] = None if register in results else _result(instruction, known)
    # The end of an spNloop0 loop sets p3.
    return results | {("P", 3): None} if packet.endloop0 else results


def _after(packet: DecodedPacket, known: _Known) -> _Known:
    if calls(packet) or any(each.form.is_solo for each in packet.instructions):
        return {}
    results = _results(packet, known)
    return {
        register: value
        for register, value in {**known, **results}.items()
        if isinstance(value, int) or (value is not None and results.keys().isdisjoint(value.sources))
    }


def _propagate(flow: Flow) -> dict[int, _Known]:
    before: dict[int, _Known] = {address: {} for address in flow.starts & flow.packets.keys()}
    pending = list(before)
    while pending:
        address = pending.pop()
        known = _after(flow.packets[address], before[address])
        for successor in flow.successors(address):
            common = dict(known.items() & before.get(successor, known).items())
            if before.get(successor) != common:
                before[successor] = common
                pending.append(successor)
    return before


def _guard(instruction: Instruction, packet: DecodedPacket, known: _Known) -> _Truth:
    number, negated = condition(instruction) or (0, False)
    if "if_new" not in instruction.form.traits:
        return _truth(("P", number), known).flipped(negated)
    value = _results(packet, known).get(("P", number))
    return (value if isinstance(value, _Truth) else _Truth("new", (number,))).flipped(negated)


def double_writes(flow: Flow) -> Iterator[tuple[int, Instruction]]:
    """Each write that happens whenever another write of its register in its packet does."""
    rivals = [
        (address, first, second)
        for address, packet in flow.packets.items()
        for first, second in combinations([each for each in _whole(packet) if condition(each)], 2)
        if condition(first) != condition(second) and set(writes(first)) & set(writes(second))
    ]
    before = _propagate(flow) if rivals else {}
    for address, first, second in rivals:
        guards = {_guard(each, flow.packets[address], before.get(address, {})) for each in (first, second)}
        if _TRUE.flipped(True) not in guards and len(guards - {_TRUE}) < 2:
            yield address, second
