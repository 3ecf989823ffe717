"""The two ways in which a pair of instructions shares one word: compounds and duplexes."""

from __future__ import annotations

from functools import cache

from hvxdsl.asm.packets.decode import DUPLEX_CLASSES, duplex_group
from hvxdsl.isa import Form, Instruction, Value, table

# The halves that can stand for a form, best first, each with a letter for every operand of the form:
# the name of the half's operand that takes its value, or the value that it must have.
_SP, _LR = 29, 31
_HALVES: dict[str, tuple[tuple[str | int, ...], ...]] = {
    "A2_add": (("SA1_addrx", "Rx", "Rx", "Rs"),),
    "A2_addi": (
        ("SA1_inc", "Rd", "Rs", 1),
        ("SA1_dec", "Rd", "Rs", -1),
        ("SA1_addsp", "Rd", _SP, "i"),
        ("SA1_addi", "Rx", "Rx", "i"),
    ),
    "A2_andir": (("SA1_and1", "Rd", "Rs", 1), ("SA1_zxtb", "Rd", "Rs", 255)),
    "A2_combineii": tuple((f"SA1_combine{high}i", "Rdd", high, "i") for high in range(4)),
    "A4_combineii": tuple((f"SA1_combine{high}i", "Rdd", high, "i") for high in range(4)),
    "A4_combineir": (("SA1_combinezr", "Rdd", 0, "Rs"),),
    "A4_combineri": (("SA1_combinerz", "Rdd", "Rs", 0),),
    "A2_sxtb": (("SA1_sxtb", "Rd", "Rs"),),
    "A2_sxth": (("SA1_sxth", "Rd", "Rs"),),
    "A2_zxth": (("SA1_zxth", "Rd", "Rs"),),
    "A2_tfr": (("SA1_tfr", "Rd", "Rs"),),
    "A2_tfrsi": (("SA1_setin1", "Rd", -1), ("SA1_seti", "Rd", "i")),
    "C2_cmpeqi": (("SA1_cmpeqi", 0, "Rs", "i"),),
    "C2_cmoveit": (("SA1_clrt", 0, "Rd", 0),),
    "C2_cmoveif": (("SA1_clrf", 0, "Rd", 0),),
    "C2_cmovenewit": (("SA1_clrtnew", 0, "Rd", 0),),
    "C2_cmovenewif": (("SA1_clrfnew", 0, "Rd", 0),),
    "L2_loadri_io": (("SL1_loadri_io", "Rd", "Rs", "i"), ("SL2_loadri_sp", "Rd", _SP, "i")),
    "L2_loadrub_io": (("SL1_loadrub_io", "Rd", "Rs", "i"),),
    "L2_loadrb_io": (("SL2_loadrb_io", "Rd", "Rs", "i"),),
    "L2_loadrh_io": (("SL2_loadrh_io", "Rd", "Rs", "i"),),
    "L2_loadruh_io": (("SL2_loadruh_io", "Rd", "Rs", "i"),),
    "L2_loadrd_io": (("SL2_loadrd_sp", "Rdd", _SP, "i"),),
    "L2_deallocframe": (("SL2_deallocframe", 30, 30),),
    "L4_return": (("SL2_return", 30, 30),),
    "L4_return_t": (("SL2_return_t", 0, 30, 30),),
    "L4_return_f": (("SL2_return_f", 0, 30, 30),),
    "L4_return_tnew_pnt": (("SL2_return_tnew", 0, 30, 30),),
    "L4_return_fnew_pnt": (("SL2_return_fnew", 0, 30, 30),),
    "J2_jumpr": (("SL2_jumpr31", _LR),),
    "J2_jumprt": (("SL2_jumpr31_t", 0, _LR),),
    "J2_jumprf": (("SL2_jumpr31_f", 0, _LR),),
    "J2_jumprtnew": (("SL2_jumpr31_tnew", 0, _LR),),
    "J2_jumprfnew": (("SL2_jumpr31_fnew", 0, _LR),),
    "S2_storeri_io": (("SS1_storew_io", "Rs", "i", "Rt"), ("SS2_storew_sp", _SP, "i", "Rt")),
    "S2_storerb_io": (("SS1_storeb_io", "Rs", "i", "Rt"),),
    "S2_storerh_io": (("SS2_storeh_io", "Rs", "i", "Rt"),),
    "S2_storerd_io": (("SS2_stored_sp", _SP, "i", "Rtt"),),
    "S4_storeiri_io": (("SS2_storewi0", "Rs", "i", 0), ("SS2_storewi1", "Rs", "i", 1)),
    "S4_storeirb_io": (("SS2_storebi0", "Rs", "i", 0), ("SS2_storebi1", "Rs", "i", 1)),
    "S2_allocframe": (("SS2_allocframe", _SP, "i"),),
}
DUPLEX_FORMS = frozenset(_HALVES)
# llvm-mc pairs these whatever their last registers are, although a half has no field for them.
_FRAME_FORMS = ("L2_deallocframe", "L4_return", "S2_allocframe")
_CLASS_OF_GROUPS = {groups: number for number, groups in enumerate(DUPLEX_CLASSES)}

_COMPARES = {"C2_cmpeq", "C2_cmpgt", "C2_cmpgtu", "C2_cmpeqi", "C2_cmpgti", "C2_cmpgtui", "S2_tstbit_i"}
_CONDITIONAL_JUMPS = {
    "J2_jumptnew": "tp{}_jump_nt",
    "J2_jumpfnew": "fp{}_jump_nt",
    "J2_jumptnewpt": "tp{}_jump_t",
    "J2_jumpfnewpt": "fp{}_jump_t",
}
COMPOUND_PARTNERS = frozenset({"A2_tfr", "A2_tfrsi", *_COMPARES})
COMPOUND_JUMPS = frozenset({"J2_jump", *_CONDITIONAL_JUMPS})


def _takes(form: Form, values: tuple[Value, ...], extended: bool) -> bool:
    for operand, value in zip(form.operands, values, strict=True):
        if operand.file is not None:
            if value not in operand.register_bits:
                return False
        elif not (extended and operand.extendable) and not (isinstance(value, int) and operand.holds(value)):
            return False
    return True


@cache
def _patterns(name: str) -> list[tuple[Form, list[tuple[int, int]], bool, list[int]]]:
    """Each half, the operands that it fixes, whether the first two must agree, and those that it takes."""
    patterns = []
    for half_name, *letters in _HALVES[name]:
        half = table().forms[str(half_name)]
        fixed = [(index, letter) for index, letter in enumerate(letters) if isinstance(letter, int)]
        if name.startswith(_FRAME_FORMS):
            fixed = [(index, value) for index, value in fixed if value == 0]
        tied = letters.count("Rx") > 1
        patterns.append((half, fixed, tied, [letters.index(operand.name) for operand in half.operands]))
    return patterns


def duplex_half(instruction: Instruction, extended: bool) -> Instruction | None:
    """The half that llvm-mc would put in the instruction's place. See `miscoded_half`."""
    name, values = instruction.form.name, instruction.values
    if extended and name not in ("A2_addi", "A2_tfrsi"):
        return None
    for half, fixed, tied, taken in _patterns(name):
        for index, value in fixed:
            if values[index] != value:
                break
        else:
            kept = tuple([values[index] for index in taken])
            if (not tied or values[0] == values[1]) and _takes(half, kept, extended):
                return Instruction(half, kept, extended)
    return None


def miscoded_half(instruction: Instruction, half: Instruction) -> str | None:
    """Why the half that llvm-mc chose does not mean what the instruction does."""
    if half.extended and half.form.extendable is None:
        return f"llvm-mc pairs it as `{half}`, which takes no extender, and the word cannot be decoded"
    if instruction.form.name.startswith(_FRAME_FORMS):
        letters = _HALVES[instruction.form.name][0][1:]
        if any(letter not in ("i", value) for letter, value in zip(letters, instruction.values, strict=True)):
            return f"llvm-mc pairs it as `{half}`, which uses other registers"
    return None


def can_pair(high: Instruction, low: Instruction, may_swap: bool) -> bool:
    groups = duplex_group(high.form), duplex_group(low.form)
    return (
        groups in _CLASS_OF_GROUPS
        and not low.extended
        and not high.form.name.startswith(("SS2_allocframe", "SL2_jumpr31"))
        and not (may_swap and groups[0] == groups[1] and high.form.bits > low.form.bits)
    )


def duplex_word(high: Instruction, low: Instruction) -> int:
    number = _CLASS_OF_GROUPS[duplex_group(high.form), duplex_group(low.form)]
    return (number & 0xE) << 28 | (number & 1) << 13 | high.words()[-1] << 16 | low.words()[0]


def compound(partner: Instruction, jump: Instruction) -> Instruction | None:
    """One instruction that does the work of an unextended partner and a jump."""
    name, values = partner.form.name, partner.values
    if jump.form.name == "J2_jump":
        if name not in ("A2_tfr", "A2_tfrsi"):
            return None
        joined = "J4_jumpsetr" if name == "A2_tfr" else "J4_jumpseti"
    else:
        if name not in _COMPARES or values[0] != jump.values[0] or values[0] not in (0, 1):
            return None
        test, values = name[3:], values[1:]
        if name == "S2_tstbit_i":
            if values[1] != 0:
                return None
            test, values = "tstbit0", values[:1]
        elif test in ("cmpeqi", "cmpgti") and values[1] == -1:
            test, values = f"{test[:-1]}n1", values[:1]
        joined = f"J4_{test}_" + _CONDITIONAL_JUMPS[jump.form.name].format(jump.values[0])
    form = table().forms[joined]
    if not _takes(form, (*values, 0), False):
        return None
    return Instruction(form, (*values, jump.values[-1]), jump.extended)


@cache
def _wholes() -> dict[str, tuple[str, list[str | int]]]:
    """For each half, the first form that it stands for."""
    halves = ((name, pattern) for name in reversed(_HALVES) for pattern in _HALVES[name])
    return {str(half): (name, letters) for name, (half, *letters) in halves}


def unpair(instruction: Instruction) -> list[Instruction]:
    """The full instructions that a duplex half or a compound stands for."""
    form, values, extended = instruction.form, instruction.values, instruction.extended
    forms = table().forms
    if form.is_duplex_half:
        name, letters = _wholes()[form.name]
        named = {operand.name: value for operand, value in zip(form.operands, values, strict=True)}
        whole = forms[name]
        found = [letter if isinstance(letter, int) else named[letter] for letter in letters]
        if extended and isinstance(found[-1], int):
            found[-1] = whole.operands[-1].wrap(found[-1])
        return [Instruction(whole, tuple(found), extended)]
    if not form.is_compound:
        return [instruction]
    *partner, target = values
    if form.name in ("J4_jumpsetr", "J4_jumpseti"):
        copy = forms["A2_tfr" if form.name == "J4_jumpsetr" else "A2_tfrsi"]
        return [Instruction(copy, tuple(partner)), Instruction(forms["J2_jump"], (target,), extended)]
    _, test, ending = form.name.split("_", 2)
    predicate = int(ending[2])
    jump = next(name for name, pattern in _CONDITIONAL_JUMPS.items() if pattern.format(predicate) == ending)
    implied = {"tstbit0": ("S2_tstbit_i", 0), "cmpeqn1": ("C2_cmpeqi", -1), "cmpgtn1": ("C2_cmpgti", -1)}
    compare = forms[implied[test][0] if test in implied else f"C2_{test}"]
    partner += [implied[test][1]] if test in implied else []
    return [
        Instruction(compare, (predicate, *partner)),
        Instruction(forms[jump], (predicate, target), extended),
    ]
