"""Turns an alias into the instruction that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from hvxdsl.isa.form import Alias
from hvxdsl.isa.instruction import Instruction, OperandError, Symbolic, Value, check_values
from hvxdsl.isa.loader import table

_Choice = tuple[str, tuple[Value, ...]]


def _register_as_pair(stem: str, position: int, *values: int) -> _Choice:
    """The hardware reads a pair and takes the half that `:raw:lo` or `:raw:hi` names."""
    number = values[position]
    return stem.format(*("hi", "h") if number % 2 else ("lo", "l")), (
        *values[:position],
        number & ~1,
        *values[position + 1 :],
    )


def _rounded_shift(name: str, unshifted: str, destination: int, source: int, count: int) -> _Choice:
    if count:
        return name, (destination, source, count - 1)
    return unshifted, (destination, source + 1, source) if unshifted == "A2_combinew" else (
        destination,
        source,
    )


def _table_index(size: int, destination: int, source: int, width: int, offset: int) -> _Choice:
    return f"S2_tableidx{'bhwd'[size]}", (destination, source, width, offset - size)


def _pair_constant(destination: Value, value: Value, extended: bool) -> _Choice:
    if not isinstance(value, int):
        return "A4_combineii", (destination, 0, value)
    if -128 <= value < 128 and not extended:
        return "A2_combineii", (destination, value >> 32, value)
    if not -(1 << 39) <= value < 1 << 39:
        raise OperandError(1, f"a pair's constant is {value}, but must be {-(1 << 39)}..{(1 << 39) - 1}")
    return "A4_combineii", (destination, value >> 32, value & 0xFFFF_FFFF)


def _multiply(destination: int, source: int, value: int) -> _Choice:
    if -256 < value < 0:
        return "M2_mpysin", (destination, source, -value)
    return "M2_mpysip", (destination, source, value)


def _at_least_unsigned(predicate: int, source: int, value: int) -> _Choice:
    if value == 0:
        return "C2_cmpeq", (predicate, source, source)
    return "C2_cmpgtui", (predicate, source, value - 1)


_COMPUTED: dict[str, Callable[..., _Choice]] = {
    "A2_addsp": partial(_register_as_pair, "A2_addsp{1}", 1),
    "A4_boundscheck": partial(_register_as_pair, "A4_boundscheck_{0}", 1),
    "M2_vrcmpys_acc_s1": partial(_register_as_pair, "M2_vrcmpys_acc_s1_{1}", 2),
    "M2_vrcmpys_s1": partial(_register_as_pair, "M2_vrcmpys_s1_{1}", 2),
    "M2_vrcmpys_s1rp": partial(_register_as_pair, "M2_vrcmpys_s1rp_{1}", 2),
    "C2_cmpgei": lambda predicate, source, value: ("C2_cmpgti", (predicate, source, value - 1)),
    "C2_cmpgeui": _at_least_unsigned,
    "M2_mpysmi": _multiply,
    "S2_asr_i_p_rnd_goodsyntax": partial(_rounded_shift, "S2_asr_i_p_rnd", "A2_combinew"),
    "S2_asr_i_r_rnd_goodsyntax": partial(_rounded_shift, "S2_asr_i_r_rnd", "A2_tfr"),
    "S5_asrhub_rnd_sat_goodsyntax": partial(_rounded_shift, "S5_asrhub_rnd_sat", "S2_vsathub"),
    "S5_vasrhrnd_goodsyntax": partial(_rounded_shift, "S5_vasrhrnd", "A2_combinew"),
    **{f"S2_tableidx{letter}_goodsyntax": partial(_table_index, size) for size, letter in enumerate("bhwd")},
}


def _choose(alias: Alias, values: tuple[Value, ...], extended: bool) -> _Choice:
    if alias.name == "A2_tfrpi":
        return _pair_constant(values[0], values[1], extended)
    for index, value in enumerate(values):
        if isinstance(value, Symbolic):
            raise OperandError(index, f"`{alias.syntax}` needs a constant that is known at this line")
    return _COMPUTED[alias.name](*values)


def expand(alias: Alias, values: tuple[Value, ...], extended: bool = False) -> Instruction:
    """Raises OperandError, with the index of the alias's operand, for a value that it cannot take."""
    if alias.name != "A2_tfrpi":
        check_values(alias, values, extended)
    if alias.form is not None:
        mapped = (
            offset if index is None else _plus(values[index], offset) for index, offset in alias.sources
        )
        return Instruction(alias.form, tuple(mapped), extended)
    name, chosen = _choose(alias, values, extended)
    form = table().forms[name]
    try:
        check_values(form, chosen, extended)
    except OperandError as error:
        message = f"`{alias.syntax}` stands for `{form.syntax}`, and {error.message}"
        raise OperandError(len(values) - 1, message) from None
    return Instruction(form, chosen, extended and form.extendable is not None)


def _plus(value: Value, offset: int) -> Value:
    # The high half of a reversed pair is its even register.
    return value ^ offset if isinstance(value, int) else value
