"""Source text for every form at its boundaries, and for random packets."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from hvxdsl.asm.packets.pairing import COMPOUND_JUMPS, DUPLEX_FORMS, unpair
from hvxdsl.asm.text.patterns import spellings
from hvxdsl.isa import VTMP, Alias, Form, Instruction, Operand, Spelling, Target, table
from hvxdsl.isa.instruction import render
from tools.recover.llvm import EVERYTHING as EVERYTHING

UNREADABLE = "V6_vconv_h_hf_rnd"  # llvm-mc prints it, but cannot read it.
_NEAR = (*range(8), 16, 17, 22, 23)
_SMALL = (0, 0, 1, 1, -1, 2, 3, 4, 8, 16, 31, 32, 63, 64, 124, 248, 255)
_WORDS = (0, 63, 64, 0x1234_5678, 0x7FFF_FFFF, -0x8000_0000, 0xFFFF_FFFC, -4096)
_COMPARES = ("C2_cmpeq", "C2_cmpgt", "C2_cmpgtu", "C2_cmpeqi", "C2_cmpgti", "C2_cmpgtui", "S2_tstbit_i")


def producers(spelling: Spelling, values: Sequence[int]) -> list[str]:
    """Statements that make the `.new` operands of an instruction legal. They pair with nothing."""
    found = []
    for operand, value in zip(spelling.operands, values, strict=True):
        if f"{operand.name}.new" in spelling.syntax:
            if value == VTMP:
                found.append("vtmp.w = vgather(r9,m0,v9.w).w")
            else:
                patterns = {"P": "p{} = cmp.eq(r9,r10)", "R": "r{} = or(r9,r10)", "V": "v{} = vxor(v9,v10)"}
                found.append(patterns[operand.file or ""].format(value))
    return found


def packet_of(spelling: Spelling, values: Sequence[int], extended: bool = False) -> str:
    """A packet that holds the spelling. For a duplex half or a compound, one from which it is made."""
    if isinstance(spelling, Form) and (spelling.is_duplex_half or spelling.is_compound):
        parts = list(map(str, unpair(Instruction(spelling, tuple(values), extended))))
        if spelling.is_duplex_half:
            free = next(number for number in (2, 4, 6, 16) if not {number, number + 1} & set(values))
            uses_new = ".new" in spelling.syntax
            parts.append(f"p0 = cmp.eq(r{free},#1)" if uses_new else f"r{free} = add(r{free},#9)")
        return f"{{ {'; '.join(parts)} }}"
    extended |= isinstance(spelling, Form) and spelling.always_extended
    return f"{{ {'; '.join([*producers(spelling, values), render(spelling, tuple(values), extended)])} }}"


def _apart(spelling: Spelling, choose: Callable[[Operand], Sequence[int]]) -> list[int]:
    """For each operand the first of its candidates, such that no register is written twice."""
    values = []
    taken: set[tuple[str | None, int]] = {("R", 29)} if "dealloc" in spelling.syntax else set()
    for operand in spelling.operands:
        is_result = operand.written or operand.is_new
        for value in choose(operand):
            covered = {(operand.file, (value & -operand.width) + part) for part in range(operand.width)}
            if not (is_result and covered & taken) and (operand.file, is_result, value | 1) != ("C", True, 9):
                taken |= covered if is_result else set()
                values.append(value)
                break
    return values


def every_spelling() -> list[Spelling]:
    """Those that llvm-mc knows."""
    written = [*table().forms.values(), *(alias for alias in table().aliases.values() if alias.assembles)]
    return [each for each in written if each.witness is None]


def boundary_values(spelling: Spelling) -> Iterator[tuple[list[int], bool]]:
    """(values, extended): all operands lowest, all highest, in turns, and extended to the limits."""

    def pattern(is_high: Callable[[int], bool]) -> list[int]:
        def candidates(operand: Operand) -> Sequence[int]:
            ordered = operand.choices or (operand.minimum, operand.maximum)
            return ordered[::-1] if is_high(spelling.operands.index(operand)) else ordered

        return _apart(spelling, candidates)

    lowest, highest = pattern(lambda index: False), pattern(lambda index: True)
    if spelling.name.startswith("S2_tableidx") and isinstance(spelling, Alias):
        lowest[-1] = 3
    yield from ((values, False) for values in (lowest, highest))
    if len(spelling.operands) > 1:
        yield pattern(lambda index: index % 2 == 0), False
    if (index := spelling.extendable) is not None:
        for value in (-0x8000_0000, 0x7FFF_FFFC):
            yield [*highest[:index], value, *highest[index + 1 :]], True


def _random_immediate(operand: Operand, rng: random.Random, small: bool) -> int:
    if operand.pc_relative:
        return 4 * rng.randrange(-64, 64)
    if small and (fitting := [value for value in _SMALL if operand.holds(value)]):
        return rng.choice(fitting)
    return rng.randrange(operand.minimum, operand.maximum + 1, operand.step)


def random_values(spelling: Spelling, rng: random.Random) -> tuple[list[int], bool]:
    """Values for an instruction that is legal alone."""

    def candidates(operand: Operand) -> Sequence[int]:
        if operand.file is None:
            return [rng.randrange(operand.minimum, operand.maximum + 1, operand.step)]
        numbers = list(operand.register_bits if operand.is_reversible else operand.choices)
        return rng.sample(numbers, len(numbers))

    values, index = _apart(spelling, candidates), spelling.extendable
    if index is None or rng.random() < 0.7:
        return values, False
    values[index] = rng.randrange(-(1 << 31), 1 << 31) & (-4 if spelling.operands[index].pc_relative else -1)
    return values, True


@cache
def _pools(target: Target) -> tuple[list[list[Spelling]], list[int]]:
    """Groups of spellings and their weights, which make the rare meetings of the packet rules common."""
    known = [each for each in spellings() if target.supports(each) and not each.witness]
    known = [each for each in known if each.name != UNREADABLE]
    forms = [each for each in known if isinstance(each, Form)]
    kinds = {
        kind: [form for form in forms if form.kind == kind] for kind in sorted({form.kind for form in forms})
    }
    groups: list[tuple[Sequence[Spelling], int]] = [
        (known, 20),
        ([form for form in forms if form.name in DUPLEX_FORMS], 40),
        ([form for form in forms if form.name in (*COMPOUND_JUMPS, *_COMPARES, "A2_tfr", "A2_tfrsi")], 14),
        ([form for form in forms if form.is_hvx and form.access_bytes], 6),
        *((members, 5 if kind.startswith("ALU32") else 1) for kind, members in kinds.items()),
    ]
    return [list(members) for members, _ in groups], [weight for _, weight in groups]


def _crowded_values(spelling: Spelling, rng: random.Random, written: dict[str, list[int]]) -> list[int]:
    """Values from few registers and small numbers, so that instructions meet and can pair."""
    values = []
    for operand in spelling.operands:
        if operand.file is None:
            values.append(_random_immediate(operand, rng, rng.random() < 0.75))
            continue
        choices: Sequence[int] = list(operand.register_bits) if operand.is_reversible else operand.choices
        is_new = f"{operand.name}.new" in spelling.syntax
        if (is_new or (operand.read and rng.random() < 0.2)) and written[operand.file]:
            choices = [
                number for number in written[operand.file] if number in operand.register_bits
            ] or choices
        elif operand.file == "P" and rng.random() < 0.7:
            choices = (0, 0, 1)
        elif operand.file == "R" and rng.random() < 0.85:
            frame = [29] * 3 if operand.name == "Rs" else []
            frame = [31] * 30 if "jumpr" in spelling.syntax else frame
            frame = [29 if "#" in spelling.syntax else 30] * 2000 if "alloc" in spelling.syntax else frame
            choices = [number for number in (*_NEAR, *frame) if number in choices]
        values.append(rng.choice(choices))
    if spelling.name in ("A2_add", "A2_addi") and rng.random() < 0.5:
        values[1] = values[0]
    for operand, value in zip(spelling.operands, values, strict=True):
        if operand.written and operand.file in written:
            written[operand.file] += range(value & -operand.width, (value & -operand.width) + operand.width)
    return values


def random_statements(rng: random.Random, target: Target, count: int) -> list[str]:
    pools, weights = _pools(target)
    written: dict[str, list[int]] = {file: [] for file in "RPVQMCGS"}
    statements = []
    chosen = [rng.choice(pool) for pool in rng.choices(pools, weights, k=count)]
    for spelling in sorted(chosen, key=lambda spelling: ".new" in spelling.syntax):
        values = _crowded_values(spelling, rng, written)
        extended = isinstance(spelling, Form) and spelling.always_extended
        if (index := spelling.extendable) is not None and rng.random() < 0.15:
            operand = spelling.operands[index]
            extended = extended or operand.pc_relative or spelling.name == "M2_mpysmi" or rng.random() < 0.5
            values[index] = operand.wrap(rng.choice(_WORDS)) & (
                -4 if operand.pc_relative else -1 if extended else -8
            )
        if "vtmp" in spelling.syntax:
            written["V"].append(VTMP)
        statements.append(render(spelling, tuple(values), extended))
        if ".new" in spelling.syntax and rng.random() < 0.5:
            statements += [each for each in producers(spelling, values) if not written[each[0].upper()]]
    rng.shuffle(statements)
    return statements


def random_packet(rng: random.Random, target: Target) -> str:
    """Two or more instructions. About half of these packets are legal."""
    statements = random_statements(rng, target, rng.choices((2, 3, 4, 5), (35, 35, 26, 4))[0])
    suffixes = ("", ":endloop0", ":endloop1", ":endloop01", ":mem_noshuf")
    return f"{{ {'; '.join(statements)} }}" + rng.choices(suffixes, (80, 6, 3, 3, 8))[0]
