"""Choosing qfloat instructions for float arithmetic, and placing the conversions between them.

Conversions are written at every use; lowering merges and hoists them.
"""

from __future__ import annotations

import enum
from collections import defaultdict

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import (
    Carried,
    Kind,
    Loop,
    Node,
    Op,
    Pseudo,
    free_values,
    loops,
    operations,
    values_in,
)
from hvxdsl.compiler.ir.writer import Rewriter, Writer
from hvxdsl.compiler.passes.cleanup import count_uses

_IEEE = {4: "sf", 2: "hf"}
_ONE = {4: 0x3F80_0000, 2: 0x3C00}


def to_ieee(writer: Writer, value: Value) -> Value:
    return writer.apply("V6_vconv_sf_qf32" if value.qfloat == 4 else "V6_vconv_hf_qf16", value)


def to_qfloat(writer: Writer, value: Value, lane_bytes: int) -> Value:
    """No instruction does just this. The multipliers are less busy than the adder, and keep zero exact."""
    return writer.apply(_multiply_name(lane_bytes, 0), value, writer.splat(_ONE[lane_bytes], lane_bytes))


def _multiply_name(lane_bytes: int, qfloats: int) -> str:
    if lane_bytes == 4:
        return "V6_vmpy_qf32" if qfloats else "V6_vmpy_qf32_sf"
    return ("V6_vmpy_qf16_hf", "V6_vmpy_qf16_mix_hf", "V6_vmpy_qf16")[qfloats]


def add_name(verb: str, a: Value, b: Value, lane_bytes: int) -> str:
    """The add or subtract for two operands, of which `a` is qfloat if either is."""
    if not a.qfloat:
        return f"V6_v{verb}_{_IEEE[lane_bytes]}"
    return f"V6_v{verb}_qf{8 * lane_bytes}" + ("" if b.qfloat else "_mix")


class _Shape(enum.Enum):
    """How many leading zeros a qfloat result may have, which a multiply would turn into lost bits."""

    TIGHT = enum.auto()  # A product of IEEE values: at most one.
    PRODUCT = enum.auto()
    HORNER = (
        enum.auto()
    )  # A product plus something: any number, but its absolute error is already that large.
    SUM = enum.auto()
    WIDENED = enum.auto()  # An f16 value, give or take an f32 unit.


def place_conversions(nodes: list[Node]) -> list[Node]:
    return _Converter(nodes).run(nodes)


class _Converter(Rewriter):
    def __init__(self, nodes: list[Node]) -> None:
        super().__init__()
        self.use_counts = count_uses(nodes)
        self.users: dict[Value, list[Op]] = defaultdict(list)
        self.makers: dict[Value, Op] = {}
        for op in operations(nodes):
            self.makers.update(dict.fromkeys(op.results, op))
            for value in op.uses():
                self.users[value].append(op)
        self.shapes: dict[Value, _Shape] = {}  # The new values that are qfloat only by our choice.
        self.factors: dict[Value, tuple[Value, Value]] = {}
        self.depth = 0
        self.levels: dict[Value, int] = {}  # The loop depth to which each new value can be hoisted.
        self.sums = self.find_sums(nodes)

    def find_sums(self, nodes: list[Node]) -> dict[Carried, int]:
        """The carried values that are only added to, with their lane sizes. They stay in qfloat."""
        sums: dict[Carried, int] = {}
        results: dict[Value, int] = {}
        entering: dict[Value, int] = defaultdict(int)
        for loop in reversed(loops(nodes)):
            for each in loop.carried:
                if not isinstance(each.next, Value) or each.param.qfloat:
                    continue
                maker = self.makers.get(each.next)
                is_sum = maker is not None and maker.code in (Pseudo.ADD, Pseudo.SUBTRACT)
                size = maker.lane_bytes if maker and is_sum else results.get(each.next, 0)
                additions = entering[each.param] + sum(
                    op.lane_bytes == size
                    and (
                        op.code is Pseudo.ADD or (op.code is Pseudo.SUBTRACT and op.args[1] is not each.param)
                    )
                    for op in self.users[each.param]
                )
                if size and additions == self.use_counts.get(each.param):
                    sums[each] = results[each.result] = size
                    for value in values_in([each.init]):
                        entering[value] += 1
        return sums

    def add(self, op: Op) -> tuple[Value, ...]:
        level = max((self.levels.get(value, self.depth) for value in op.uses()), default=0)
        if op.access is not None and op.access.buffer.writable:
            level = self.depth
        self.levels.update(dict.fromkeys(op.results, level))
        return super().add(op)

    def is_invariant(self, value: Value) -> bool:
        return self.levels.get(value, self.depth) < max(self.depth, 1)

    def raw(self, old: object, lane_bytes: int) -> Value:
        """An operand in the representation that it has, unless that is for another lane size."""
        assert isinstance(old, Value)
        new = self.mapping.get(old, old)
        assert isinstance(new, Value)
        return new if new.qfloat == lane_bytes else self.ieee(new)

    def operand(self, old: Value | Linear) -> Value | Linear:
        new = super().operand(old)
        return self.ieee(new) if isinstance(new, Value) else new

    def ieee(self, value: Value) -> Value:
        if value not in self.shapes:
            return value
        converted = to_ieee(self, value)
        if self.shapes[value] is _Shape.WIDENED:
            # Rounding to f16's precision undoes the error of multiplying by one.
            rounded = self.apply("V6_vaddw", converted, self.splat(0x1000))
            return self.apply("V6_vand", rounded, self.splat(-0x2000))
        return converted

    def qfloat(self, old: object, lane_bytes: int) -> Value:
        value = self.raw(old, lane_bytes)
        if value.qfloat:
            return value
        maker = self.makers.get(old) if isinstance(old, Value) else None
        if maker is not None and maker.name == "V6_lvsplatw" and maker.args == (Linear(0),):
            return self.qfloat_zero(lane_bytes)
        return to_qfloat(self, value, lane_bytes)

    def ready_to_narrow(self, old: object) -> Value:
        value = self.raw(old, 4)
        if value.qfloat:
            return value
        # Becoming qfloat moves a tie away from zero, so one that should round down to even is lowered first.
        is_even_tie = self.apply(
            "V6_veqw", self.apply("V6_vand", value, self.splat(0x3FFF)), self.splat(0x1000)
        )
        return to_qfloat(
            self, self.apply("V6_vmux", is_even_tie, self.apply("V6_vaddw", value, self.splat(-1)), value), 4
        )

    def qfloat_zero(self, lane_bytes: int) -> Value:
        zero = self.splat(0)
        zero.qfloat = lane_bytes
        return zero

    def visit_op(self, op: Op) -> None:
        size = op.lane_bytes
        shape: _Shape | None = None
        results: tuple[Value, ...]
        match op.code:
            case Pseudo.ADD | Pseudo.SUBTRACT:
                result, shape = self.sum(op)
                results = (result,)
            case Pseudo.MULTIPLY:
                result, shape = self.product(op)
                results = (result,)
            case Pseudo.WIDENING_MULTIPLY:
                results, shape = (
                    self.instruction("V6_vmpy_qf32_hf", *map(self.register, op.args)),
                    _Shape.TIGHT,
                )
            case Pseudo.WIDEN:
                results = self.instruction(
                    "V6_vmpy_qf32_hf", self.register(op.args[0]), self.splat(_ONE[2], 2)
                )
                shape = _Shape.WIDENED
            case Pseudo.NARROW:
                results = self.instruction("V6_vconv_hf_qf32", *map(self.ready_to_narrow, op.args))
            case Pseudo.TO_IEEE:
                value = self.register(op.args[0])
                results = (to_ieee(self, value) if value.qfloat else value,)
            case Pseudo.TO_QFLOAT:
                # The same register under a name that no later use will convert.
                alias = Value("V", qfloat=size)
                results = self.add(
                    Op(Pseudo.TO_QFLOAT, (alias,), (self.qfloat(op.args[0], size),), op.location)
                )
            case _:
                results = self.add(self.copy(op))
        if shape is not None:
            self.shapes.update(dict.fromkeys(results, shape))
        self.bind(op.results, results)

    def sum(self, op: Op) -> tuple[Value, _Shape]:
        size = op.lane_bytes
        a, b = (self.raw(each, size) for each in op.args)
        has_product = any(self.shapes.get(each) in (_Shape.TIGHT, _Shape.PRODUCT) for each in (a, b))
        verb = "add" if op.code is Pseudo.ADD else "sub"
        if b.qfloat and not a.qfloat:
            if verb == "add":
                a, b = b, a
            elif self.is_invariant(a):
                a = self.qfloat(op.args[0], size)
            elif b in self.factors and self.use_counts[op.value(1)] == 1:
                steady, other = sorted(self.factors[b], key=lambda each: not self.is_invariant(each))
                negated = self.apply("V6_vxor", steady, self.splat(1 << 8 * size - 1, size))
                verb, a, b = "add", self.apply(_multiply_name(size, 0), other, negated), a
            else:
                b = self.ieee(b)
        return self.apply(add_name(verb, a, b, size), a, b), _Shape.HORNER if has_product else _Shape.SUM

    def product(self, op: Op) -> tuple[Value, _Shape]:
        size = op.lane_bytes
        for step, factor in ((op.value(0), op.value(1)), (op.value(1), op.value(0))):
            partial, variable = self.raw(step, size), self.raw(factor, size)
            if self.shapes.get(partial) is not _Shape.HORNER or self.use_counts[step] > 1:
                continue
            if size == 2:
                return self.apply(_multiply_name(size, 1), partial, self.ieee(variable)), _Shape.PRODUCT
            if self.shapes.get(variable) is not _Shape.TIGHT:
                steps = sum(user.code is Pseudo.MULTIPLY for user in self.users[factor])
                if steps < 3 and not self.is_invariant(variable):
                    continue
                variable = to_qfloat(self, self.ieee(variable), size)
            return self.apply(_multiply_name(size, 2), partial, variable), _Shape.PRODUCT
        a, b = map(self.register, op.args)
        result = self.apply(_multiply_name(size, 0), a, b)
        self.factors[result] = (a, b)
        return result, _Shape.TIGHT

    def carry(self, carried: Carried, old: Value | Linear | None) -> Value | Linear | None:
        if carried in self.sums:
            return self.qfloat(old, self.sums[carried])
        return None if old is None else self.operand(old)

    def next_values(self, loop: Loop) -> list[Value | Linear | None]:
        return [self.carry(each, each.next) for each in loop.carried]

    def visit_loop(self, loop: Loop) -> None:
        shared = free_values(loop) if loop.kind is Kind.PARALLEL else []
        before = {value: self.mapping[value] for value in shared if value in self.mapping}
        # Other threads get these through memory, and one thread must compute the same bits.
        self.bind(before, map(self.operand, before))
        shell = self.shell(loop)
        inits = [self.carry(each, each.init) for each in loop.carried]
        params = [
            Value(each.param.file, qfloat=self.sums.get(each, each.param.qfloat)) for each in loop.carried
        ]
        results = [param.twin() for param in params]
        for each, param, result in zip(loop.carried, params, results, strict=True):
            if each in self.sums:
                self.shapes[param] = self.shapes[result] = _Shape.SUM
        self.levels.update(dict.fromkeys(results, self.depth))
        self.depth += loop.kind is Kind.LOOP
        self.levels.update(dict.fromkeys([shell.counter, *params], self.depth))
        with self.inside(shell):
            following = self.iteration(loop, Linear.of(shell.counter), params)
        self.depth -= loop.kind is Kind.LOOP
        for init, param, after, result in zip(inits, params, following, results, strict=True):
            assert after is not None
            shell.carried.append(Carried(init, param, after, result))
        self.mapping.update(before)
        self.bind((each.result for each in loop.carried), results)
