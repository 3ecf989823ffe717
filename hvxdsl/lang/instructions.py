"""`k.op`: any instruction that only computes, applied to typed values."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from typing import Any

from hvxdsl.asm.text.features import unsupported
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Argument, layout
from hvxdsl.errors import HvxError
from hvxdsl.isa import Alias, Form, Operand, Spelling, expand, table
from hvxdsl.isa.instruction import check_values
from hvxdsl.lang.tracing.recorder import Recorder, as_part, mistake, plain
from hvxdsl.lang.types import DTYPES, DType, f32, i32, qf16, qf32, u8, u16
from hvxdsl.lang.values import vector_ops
from hvxdsl.lang.values.numeric import Numeric, Pair, Scalar, Vector, constant_bits, describe, make, parts_of
from hvxdsl.lang.values.truth import Condition, OpenPredicate, Predicate, for_lanes

_LANE_TYPES = {vector_ops.lane_name(dtype): dtype for dtype in (*DTYPES.values(), qf32, qf16)} | {"bf": u16}
_STATUS = frozenset({"USR", "USR_OVF"})


def _spellings() -> dict[str, Spelling]:
    known = table()
    return {
        name.partition(".")[2]: each
        for name, each in {**known.aliases_by_encoder, **known.by_encoder}.items()
    }


def _only_computes(form: Form) -> bool:
    if (
        form.loads
        or form.stores
        or form.is_branch
        or form.is_predicated
        or form.is_tmp
        or "pc" in form.syntax.replace("popc", "")
    ):
        return False
    plain = all(each.file in (None, "R", "P", "V", "Q") and each.width <= 2 for each in form.operands)
    implicit = _STATUS.issuperset(form.implicit_reads + form.implicit_writes) and "z" not in re.findall(
        r"\w+", form.syntax
    )
    is_system = form.name.startswith("Y") or form.kind in ("CVI_ZW", "CVI_4SLOT_MPY")
    return plain and implicit and not is_system and any(each.written for each in form.operands)


def _lane_type(spelling: Spelling, operand: Operand) -> DType | None:
    match = re.search(rf"\b{operand.name}\.(\w+)", spelling.syntax)
    return _LANE_TYPES.get(match[1]) if match and operand.file == "V" else None


class Instructions:
    """Each attribute is named as an encoder is, and takes its operands without the destination."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __dir__(self) -> list[str]:
        return [
            name for name, each in _spellings().items() if isinstance(each, Form) and _only_computes(each)
        ]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        known = table()
        keys = (f"hvx.{name}", f"scalar.{name}")
        spelling = next(
            (
                each[key]
                for each in (known.by_encoder, known.aliases_by_encoder)
                for key in keys
                if key in each
            ),
            None,
        )
        if spelling is None:
            close = difflib.get_close_matches(name, dir(self), 3)
            raise mistake(
                f"no instruction is named {name}", f"Did you mean {' or '.join(close)}?" if close else None
            )
        return lambda *operands: _Call(self._recorder, name, spelling).apply(tuple(map(plain, operands)))


class _Call:
    def __init__(self, recorder: Recorder, name: str, spelling: Spelling) -> None:
        self.recorder, self.name, self.spelling = recorder, name, spelling
        self.lanes: DType | None = None  # Of the first operand that has any.
        self.frames_type: DType | None = None

    def apply(self, given: tuple[object, ...]) -> Any:
        spelling, recorder = self.spelling, self.recorder
        inputs = [each for each in spelling.operands if each.read or each.file is None]
        if isinstance(spelling, Form):
            self.check(spelling)
        if self.name in ("V_vzero", "W_vzero") and not given:
            zeros = [recorder.splat(0)] * (2 if self.name[0] == "W" else 1)
            return make(recorder, Pair if zeros[1:] else Vector, i32, zeros)
        if len(given) != len(inputs):
            names = ", ".join(each.name for each in inputs)
            raise mistake(
                f"{self.name} takes {len(inputs)} operands ({names}), but got {len(given)}",
                f"It is `{spelling.syntax}`; leave out a plain destination.",
            )
        self.frames_type = next((each.dtype for each in given if isinstance(each, Vector | Pair)), None)
        arguments = {
            operand: self.argument(operand, each) for operand, each in zip(inputs, given, strict=True)
        }
        form, args = self.resolve(arguments)
        values = iter(recorder.instruction(form, *args))
        results = [
            self.result(form, each, [next(values) for _ in range(each.width)])
            for each in form.operands
            if each.written
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def check(self, form: Form) -> None:
        if not _only_computes(form):
            hint = "Tensors load and store, k.range and k.when branch, and hx.where selects."
            raise mistake(
                f"k.op takes only instructions that compute from their operands, not `{form.syntax}`",
                hint,
            )
        if not self.recorder.target.supports(form):
            error = unsupported(form, form.syntax, self.recorder.target)
            raise mistake(error.message, error.hint)

    def resolve(self, arguments: dict[Operand, list[Argument]]) -> tuple[Form, list[Argument]]:
        """Check the immediates and undo any alias, by trying the instruction on stand-in registers."""
        spelling = self.spelling
        stand_ins: list[int] = []
        registers: dict[tuple[str | None, int], Argument] = {}
        for at, operand in enumerate(spelling.operands):
            first = arguments.get(operand, [None])[0]
            stand_ins.append(first if isinstance(first, int) else operand.choices[at % len(operand.choices)])
            if isinstance(spelling, Alias) and operand.file is not None:
                stand_ins[-1] = at if operand.file in "PQ" else 2 * at
                registers.update(
                    ((operand.file, stand_ins[-1] + half), each)
                    for half, each in enumerate(arguments.get(operand, ()))
                )
        try:
            if isinstance(spelling, Form):
                check_values(spelling, tuple(stand_ins))
                return spelling, [each for parts in arguments.values() for each in parts]
            assert isinstance(spelling, Alias)
            instruction = expand(spelling, tuple(stand_ins))
            check_values(instruction.form, instruction.values)
        except HvxError as error:
            raise mistake(error.message, error.hint) from None
        self.check(instruction.form)
        args: list[Argument] = []
        for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
            assert isinstance(value, int)
            if operand in layout(instruction.form).args:
                halves = range(value, value + operand.width)
                args += (
                    [registers.get((operand.file, each), Linear(0)) for each in halves]
                    if operand.file
                    else [value]
                )
        return instruction.form, args

    def refuse(self, operand: Operand, wanted: str, given: object, hint: str | None = None) -> HvxError:
        return mistake(
            f"{operand.name} of `{self.spelling.syntax}` must be {wanted}, but got {describe(given)}", hint
        )

    def argument(self, operand: Operand, given: object) -> list[Argument]:
        if operand.file is None:
            if not isinstance(given, int):
                raise self.refuse(operand, "a Python integer", given)
            return [given]
        if operand.file == "V":
            return [*self.vectors(operand, given)]
        if operand.file == "R":
            if operand.width == 1:
                return [self.word(operand, given)]
            if isinstance(given, int) and -(1 << 63) <= given < 1 << 64:
                return [Linear(given), Linear(given >> 32)]
            if not isinstance(given, tuple) or len(given) != 2:
                raise self.refuse(operand, "a 64-bit integer, or two scalars with the low word first", given)
            return [self.word(operand, plain(each)) for each in given]
        if not isinstance(given, Predicate if operand.file == "Q" else Condition):
            raise self.refuse(operand, "a predicate" if operand.file == "Q" else "a condition", given)
        if isinstance(given, OpenPredicate):
            given = for_lanes(given, self.frames_type)
        return [given._value()]

    def word(self, operand: Operand, given: object) -> Linear:
        if isinstance(given, Scalar):
            self.lanes = self.lanes or (
                given.dtype if self.name == "V_vsplat_R" and given.dtype.size == 4 else None
            )
            return given._linear()
        if isinstance(given, Numeric):
            raise self.refuse(operand, "a scalar", given)
        return constant_bits(f32 if isinstance(given, float) else i32, given, any_sign=True)

    def vectors(self, operand: Operand, given: object) -> list[Value]:
        wanted = _lane_type(self.spelling, operand)
        dtype = given.dtype if isinstance(given, Numeric) else wanted or self.lanes or i32
        if wanted is None and dtype.is_qfloat:
            raise self.refuse(
                operand, "no qfloat, whose hidden bits V79 would drop", given, "Convert it with hx.normalise."
            )
        if (
            wanted is not None
            and dtype is not wanted
            and not (dtype.is_integer and wanted.is_integer and dtype.size == wanted.size)
        ):
            hint = (
                "Use hx.normalise."
                if dtype.is_qfloat
                else "Use hx.qfloat."
                if wanted.is_qfloat
                else "Use .astype or .bitcast."
            )
            raise self.refuse(operand, f"{wanted} (.{vector_ops.lane_name(wanted)})", given, hint)
        self.lanes = self.lanes or dtype
        convert = vector_ops.to_qfloat if dtype.is_qfloat else vector_ops.broadcast
        return [convert(self.recorder, dtype, part) for part in parts_of(given, dtype, operand.width)]

    def result(self, form: Form, operand: Operand, values: list[Value]) -> object:
        recorder = self.recorder
        if operand.file == "V":
            dtype = _lane_type(form, operand) or self.lanes or (i32 if "splat" in form.name else u8)
            vectors = [each for each in form.operands if each.file == "V"]
            if self.lanes and re.fullmatch(r"V6_v(add|sub|shuf\w+|deal|mpyi)[bhw](_dv|_acc|n?q)?", form.name):
                # These give the same bits for either signedness.
                dtype = self.lanes if len({_lane_type(form, each) for each in vectors}) == 1 else dtype
            return make(recorder, Pair if values[1:] else Vector, dtype, values)
        if operand.file == "Q":
            return Predicate(recorder, values[0], dtype=self.lanes if "vcmp" in form.syntax else None)
        if operand.file == "P":
            return Condition(recorder, values[0])
        is_float = form.name.startswith("F2_") and operand.width == 1 and not re.search(r"2u?w", form.name)
        dtype = f32 if is_float else self.lanes if self.lanes and self.lanes.size == 4 else i32
        scalars = tuple(Scalar(recorder, dtype, [as_part(value)]) for value in values)
        return scalars if scalars[1:] else scalars[0]
