"""Writing real instructions: scalar expressions become registers, and constants immediates."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import ANYTHING, Argument, Op, form_named, layout
from hvxdsl.compiler.ir.writer import Rewriter, Writer
from hvxdsl.isa import Form

# The form to use when the last operand is a small constant.
_WITH_IMMEDIATE = {
    "A2_and": "A2_andir",
    "A2_or": "A2_orir",
    "C2_cmpeq": "C2_cmpeqi",
    "C2_cmpgt": "C2_cmpgti",
    "C2_cmpgtu": "C2_cmpgtui",
    "C2_mux": "C2_muxir",
    "S2_asl_r_r": "S2_asl_i_r",
    "S2_asr_r_r": "S2_asr_i_r",
    "S2_lsr_r_r": "S2_lsr_i_r",
    "V6_valignb": "V6_valignbi",
    "V6_vlalignb": "V6_vlalignbi",
}


def to_plain_register(writer: Writer, value: Value) -> Value:
    """A predicate in a register that can be stored."""
    if value.file == "Q":
        return writer.apply("V6_vandqrt", value, Linear(-1))
    return writer.apply("C2_tfrpr", value) if value.file == "P" else value


def from_plain_register(writer: Writer, value: Value, file: str) -> Value:
    if file == "Q":
        return writer.apply("V6_vandvrt", value, Linear(-1))
    return writer.apply("C2_tfrrp", value) if file == "P" else value


def needs_extender(op: Op) -> bool:
    form = op.form
    if form.extendable is None:
        return False
    operand = form.operands[form.extendable]
    value = op.args[layout(form).args.index(operand)]
    return form.always_extended or not isinstance(value, int) or not operand.holds(operand.wrap(value))


class MachineWriter(Rewriter):
    """Takes the same operations as any writer, but appends only those that the machine has."""

    def add(self, op: Op) -> tuple[Value, ...]:
        if isinstance(op.code, Form):
            last = op.args[-1] if op.args else None
            constant = last.known if isinstance(last, Linear) else None
            if constant == 0 and op.name == "V6_lvsplatw":
                op.code, op.args = form_named("V6_vxor"), (ANYTHING, ANYTHING)
            elif constant is not None and op.name in _WITH_IMMEDIATE:
                short = form_named(_WITH_IMMEDIATE[op.name])
                if short.operands[-1].holds(constant):
                    op.code, op.args = short, (*op.args[:-1], constant)
        op.args = tuple(self.in_register(each) if isinstance(each, Linear) else each for each in op.args)
        return self.place(op)

    def place(self, op: Op) -> tuple[Value, ...]:
        return super().add(op)

    def depth_of(self, value: Value) -> int:
        """Terms are added shallowest first, so that partial sums can leave the loops."""
        return 0

    def in_register(self, expression: Linear | Value) -> Value:
        if isinstance(expression, Value):
            return expression
        terms = sorted(expression.terms.items(), key=lambda term: (self.depth_of(term[0]), term[1] != 1))
        constant = expression.constant
        if not terms:
            return self.apply("A2_tfrsi", constant)
        (total, coefficient), *rest = terms
        if coefficient == -1:
            total, constant = self.apply("A2_subri", constant, total), 0
        elif coefficient != 1:
            total = self.scaled(total, coefficient)
        for value, coefficient in rest:
            total = self.plus_scaled(total, value, coefficient)
        return self.apply("A2_addi", total, constant) if constant else total

    def scaled(self, value: Value, factor: int) -> Value:
        if factor > 0 and factor.bit_count() == 1:
            return self.apply("S2_asl_i_r", value, factor.bit_length() - 1)
        return self.apply("M2_mpysip", value, factor % (1 << 32))

    def plus_scaled(self, total: Value, value: Value, factor: int) -> Value:
        if abs(factor) == 1:
            return self.apply("A2_add" if factor == 1 else "A2_sub", total, value)
        if 0 < factor <= 128 and factor.bit_count() == 1:
            return self.apply("S2_addasl_rrri", total, value, factor.bit_length() - 1)
        return self.apply("M4_mpyri_addr", total, value, factor % (1 << 32))

    def move(self, value: Value) -> Value:
        """The same value in another register."""
        args: tuple[Argument, ...] = (value, value) if value.file in "PQ" else (value,)
        name = {"R": "A2_tfr", "P": "C2_or", "V": "V6_vassign", "Q": "V6_pred_or"}[value.file]
        if value.qfloat:
            # A plain move would drop the hidden bits on V79.
            name, args = f"V6_vadd_qf{8 * value.qfloat}_mix", (value, self.splat(0))
        return self.add(Op(form_named(name), (value.twin(),), args, self.location))[0]
