"""Writes random kernels as Python source, so that a failing one can be pasted into a file as it is.

For each element type T in use there are inputs x_T and z_T (perhaps dense), an output y_T and scratch
s_T and own_T (one for each thread) that are read and written freely, and an output seen_T with a row for each
value that would otherwise go unobserved.
"""

import contextlib
import math
import re
from dataclasses import dataclass

import numpy as np

from tests.compiler.numpy_model import TYPES, DType, f32, i32

ROWS = 3
VECTORS = 32
# The limits of the run-time scalars n and m. The first is enough to fill a deep, unrolled pipeline.
LONG, SHORT = 26, 4
# The run-time scalar `far` is m plus this.
FAR = 1 << 30
MOST_NESTED_TRIPS = 200
FILL = """\
def fill(k, tensors, source):
    for tensor in tensors:
        for r in k.range(tensor.shape[0]):
            for t in k.range(0, tensor.shape[1], source.dtype.lanes):
                tensor.vector[r, t] = source.window(1, t)
"""
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
VECTOR, SCALAR, PAIR = "vector", "scalar", "pair"
# With accumulators, pairs and scalars that only some registers can hold. A number is an immediate's limit.
INSTRUCTIONS = {
    VECTOR: [
        ("Vuw_vrmpyacc_VuwVubRub", (VECTOR, "u32"), (VECTOR, "u8"), (SCALAR, "u32")),
        ("Vw_vaslacc_VwVwR", (VECTOR, "i32"), (VECTOR, "i32"), 32),
        ("Vuh_vabsdiff_VhVh", (VECTOR, "i16"), (VECTOR, "i16")),
        ("V_valign_VVR", (VECTOR, "u8"), (VECTOR, "u8"), (SCALAR, "i32")),
    ],
    PAIR: [
        ("Ww_vmpyacc_WwVhVh", (PAIR, "i32"), (VECTOR, "i16"), (VECTOR, "i16")),
        ("Wh_vadd_WhWh", (PAIR, "i16"), (PAIR, "i16")),
    ],
}


@dataclass(frozen=True)
class Name:
    text: str
    kind: str
    dtype: DType
    is_var: bool = False


@dataclass(frozen=True)
class Counter:
    """An i32 scalar that is `unit` times a number in 0..highest."""

    text: str
    highest: int
    unit: int = 1


class Expressions:
    """Random expressions over the names in scope. The first alternative is always the simplest."""

    def __init__(self, rng, types):
        self.rng = rng
        self.types = types
        self.columns = {t: VECTORS * t.lanes - self.pick(0, 0, 1, 5, t.lanes - 1) for t in types}
        self.names = []
        self.counters = []
        self.thread_row = None
        self.has_mask = f32 in types

    def pick(self, *options):
        """One of the options, called if it is a function."""
        option = options[self.rng.randrange(len(options))]
        return option() if callable(option) else option

    def chance(self, percent):
        return self.rng.randrange(100) >= 100 - percent

    def types_of(self, size, is_float):
        return [t for t in self.types if t.size == size and t.is_float == is_float]

    def constant(self, dtype):
        if dtype.is_float:
            kind = self.pick(*[""] * 8, "np.float16", "np.float32")
            return f"{kind}({self.pick(1.0, 0.0, -1.0, 0.5, 2.0, -0.375, 1.25)})"
        limits = np.iinfo(dtype.numpy)
        anything = self.rng.randint(int(limits.min), int(limits.max))
        kind = self.pick(*[""] * 8, f"np.{dtype.numpy.name}", "np.int64")
        return f"{kind}({self.pick(1, 0, 2, 3, 8, 100, int(limits.min), int(limits.max), anything)})"

    def whole_number(self):
        """An i32 scalar, perhaps one that was loaded or is carried round a loop."""
        known = [name.text for name in self.names if (name.kind, name.dtype) == (SCALAR, i32)]
        return self.pick("n", "m", "w", *known, *(["mask.length()", "mask.count()"] if self.has_mask else []))

    def wrapping(self):
        """A number in 0..SHORT, made of terms that overflow once they are scaled to bytes."""
        return self.pick(f"(far - {FAR})", f"({FAR + SHORT} - far)", f"(far * 5 - {FAR} - m * 4)")

    def extreme(self):
        """An i32 scalar so large that its distance from an index may overflow."""
        return self.pick("w", f"({2**31 - 1} - m)", f"(m - {2**31 - 1} - 1)", "(far * 2 - 2)", "(n << 28)")

    def index(self, count, scale=1):
        """`scale` times a number in 0..count-1, most often following the innermost loop."""
        usable = [c for c in self.counters if c.highest < count and (c.unit == 1 or scale % c.unit == 0)]
        if not usable or self.chance(15):
            return self.pick(
                *[f"{self.rng.randrange(count) * scale}"] * 4,
                lambda: f"({self.whole_number()} & {(1 << count.bit_length() - 1) - 1}) * {scale}",
                *([lambda: f"{self.wrapping()} * {scale}"] if count > SHORT else []),
            )
        counter = usable[-1] if self.chance(75) else self.pick(*usable)
        spare = count - 1 - counter.highest
        offset = self.rng.randint(0, min(spare, 4))
        term = counter.text if scale == counter.unit else f"{counter.text} * {scale // counter.unit}"
        if self.chance(8):
            return f"{(counter.highest + offset) * scale} - {term}"
        if self.chance(10) and (others := [c for c in usable if c.unit == 1 and c.highest <= spare]):
            return f"{term} + {self.pick(*others).text} * {scale}"
        return f"{term} + {offset * scale}" if offset else term

    def row(self):
        return self.thread_row or (self.index(ROWS) if self.chance(40) else "0")

    def aligned(self, dtype):
        return f"{self.row()}, {self.index(VECTORS, dtype.lanes)}"

    def inside(self, dtype):
        """Any element with a whole vector after it."""
        start = self.index(VECTORS - 2, self.pick(dtype.lanes, 1, 3))
        return f"{self.row()}, {start} + {self.pick(0, 1, 7, dtype.lanes - 1, 'n')}"

    def anywhere(self, dtype):
        start = self.index(VECTORS, self.pick(dtype.lanes, dtype.lanes, 5))
        lanes = dtype.lanes
        shift = self.pick(0, 1, -1, 3, lanes, -lanes, -lanes - 2, "n", "(m - 40)", self.extreme)
        return f"{self.row()}, {start} + {shift}"

    def writable(self, dtype):
        whole = [t for t in self.types if not t.is_float and self.columns[t] == VECTORS * t.lanes]
        if whole and not dtype.is_float and self.chance(20):
            offset = f"{0 if self.thread_row else self.pick(0, 1, 2, 'm')} * {dtype.lanes}"
            return (
                f"y_{self.pick(*whole)}.view(({ROWS}, {VECTORS * dtype.lanes}), hx.{dtype}, offset={offset})"
            )
        return f"{self.pick('y', 'y', 's', *(['own'] if self.thread_row else []))}_{dtype}"

    def load(self, kind, dtype, tensor=None):
        if kind == PAIR:
            return f"hx.Pair({self.load(VECTOR, dtype)}, {self.load(VECTOR, dtype)})"
        tensor = tensor or (self.writable(dtype) if self.chance(30) else f"x_{dtype}")
        unaligned = f"z_{dtype}" if tensor.startswith("x") else tensor
        if kind == SCALAR:
            return f"{unaligned}[{self.inside(dtype)}]"
        return self.pick(
            *[lambda: f"{tensor}.vector[{self.aligned(dtype)}]"] * 6,
            lambda: f"{unaligned}.window({self.anywhere(dtype)})",
            lambda: f"{unaligned}.unaligned[{self.inside(dtype)}]",
        )

    def leaf(self, kind, dtype):
        known = [name.text for name in self.names if (name.kind, name.dtype) == (kind, dtype)]
        if known and self.chance(55):
            return self.pick(*known)
        if kind == SCALAR and not dtype.is_float and self.chance(50):
            text = self.pick("n", "m", "w", *(counter.text for counter in self.counters))
            return text if dtype == i32 else f"{text}.astype(hx.{dtype})"
        if kind == VECTOR and self.chance(8):
            table = f"k.table(np.arange(256).reshape(1, -1) % 7, hx.{dtype})"
            return self.pick(
                f"k.splat(hx.{dtype}, {self.constant(dtype)})",
                f"{table}.vector[0, {self.index(2, dtype.lanes)}]",
                *([] if dtype.is_float else [f"k.lane_index(hx.{dtype})"]),
            )
        return self.load(kind, dtype)

    def operand(self, kind, dtype, depth):
        """A second operand, which may be broadcast."""
        if self.chance(20):
            return self.constant(dtype)
        return self.value(SCALAR if self.chance(15) else kind, dtype, depth)

    def comparable(self, kind, dtype, depth):
        # A computed float may fall on either side of a threshold.
        return self.load(kind, dtype, f"x_{dtype}") if dtype.is_float else self.value(kind, dtype, depth)

    def test(self, kind, dtype, depth):
        """A condition, or a predicate with the lanes of `dtype`."""
        if depth > 0 and self.chance(25):
            first, second = (self.test(kind, dtype, depth - 1) for _ in range(2))
            return f"({self.pick('', '~')}{first} {self.pick('&', '|', '^')} {self.pick('', '~')}{second})"
        if kind == VECTOR and self.has_mask and dtype.size == 4 and self.chance(15):
            return f"mask.valid({self.index(VECTORS, dtype.lanes)}, hx.{dtype})"
        if kind == VECTOR and self.chance(20):
            length = self.pick(self.columns[dtype], 40, "n * 37", self.extreme)
            start = self.pick(0, 0, 3, self.extreme)
            return f"k.valid((m * 0 + {self.index(VECTORS, dtype.lanes)}) - {start}, {length}, hx.{dtype})"
        if kind == SCALAR and self.chance(50):
            counter = self.pick("n", "m", *(counter.text for counter in self.counters))
            return f"({counter} {self.pick(*COMPARISONS)} {self.pick(1, 0, 2, 5, 'm')})"
        compared = self.pick(*(t for t in self.types if kind == SCALAR or t.size == dtype.size))
        left = self.comparable(kind, compared, depth)
        right = self.constant(compared) if self.chance(30) else self.comparable(kind, compared, depth)
        return f"({left} {self.pick(*COMPARISONS)} {right})"

    def value(self, kind, dtype, depth):
        if depth <= 0 or not self.chance(85):
            return self.leaf(kind, dtype)
        depth -= 1
        by_kind = {VECTOR: self.vector_forms, SCALAR: self.scalar_forms, PAIR: self.pair_forms}[kind]
        by_type = self.float_forms if dtype.is_float else self.integer_forms
        if self.chance(30):
            return self.pick(*by_kind(dtype, depth))
        return self.pick(*self.common_forms(kind, dtype, depth), *by_type(kind, dtype, depth))

    def common_forms(self, kind, dtype, depth):
        a, b = (lambda: self.value(kind, dtype, depth)), (lambda: self.operand(kind, dtype, depth))
        test_kind = SCALAR if kind != VECTOR or self.chance(20) else VECTOR
        return [
            *[lambda: f"({a()} {self.pick('+', '-', '*')} {b()})"] * 3,
            lambda: f"({b()} {self.pick('+', '-', '*')} {a()})",
            lambda: f"hx.{self.pick('minimum', 'maximum')}({a()}, {b()})",
            lambda: f"hx.where({self.test(test_kind, dtype, depth)}, {a()}, {b()})",
            lambda: self.pick(f"(-{(text := a())})", f"abs({text})", f"hx.clip({text}, 1, 3)"),
        ]

    def float_forms(self, kind, dtype, depth):
        a, z = (lambda: self.value(kind, dtype, depth)), self.leaf(kind, dtype)
        forms = [
            lambda: f"({a()} * {a()} + {a()})",
            lambda: f"(({a()} * {z} + {self.constant(dtype)}) * {z})",
            lambda: self.pick(f"hx.normalise({(text := a())})", f"({text} ** 2)", f"({text} / 3)"),
        ]
        if (whole := dtype.resized(1, "i")) in self.types:
            forms.append(lambda: f"({self.value(kind, whole, depth)} >> 10).astype(hx.{dtype})")
        return forms

    def integer_forms(self, kind, dtype, depth):
        a, b = (lambda: self.value(kind, dtype, depth)), (lambda: self.operand(kind, dtype, depth))
        bits = 8 * dtype.size
        twin = self.pick(*self.types_of(dtype.size, False))
        forms = [
            *[lambda: f"({a()} {self.pick('&', '|', '^')} {b()})"] * 2,
            lambda: f"(~{a()})",
            lambda: f"({a()} {self.pick('<<', '>>')} {self.rng.randrange(bits)})",
            lambda: f"({a()} {self.pick('<<', '>>')} ({b()} & {bits - 1}))",
            lambda: f"({a()} {self.pick('//', '%')} {self.pick(2, 1, 4, 64)})",
            lambda: f"hx.saturating_{self.pick('add', 'sub')}({a()}, {b()})",
            lambda: f"hx.average({a()}, {b()}, round={self.chance(50)})",
            lambda: f"{self.value(kind, twin, depth)}.astype(hx.{dtype})",
        ]
        if dtype.name in ("i16", "i32"):
            forms.append(lambda: f"hx.fractional_multiply({a()}, {b()})")
            if kind != PAIR and (real := dtype.resized(1, "f")) in self.types:
                forms.append(lambda: f"{self.comparable(kind, real, depth)}.astype(hx.{dtype})")
        return forms

    def scalar_forms(self, dtype, depth):
        other = self.pick(*(t for t in self.types if t.is_float == dtype.is_float))
        reduced = self.pick(VECTOR, VECTOR, PAIR)
        forms = [
            lambda: f"{self.value(SCALAR, other, depth)}.astype(hx.{dtype})",
            lambda: f"hx.reduce_{self.pick('min', 'max')}({self.value(reduced, dtype, depth)})",
            lambda: f"hx.reduce_sum({self.value(reduced, dtype, depth)}).astype(hx.{dtype})",
        ]
        if not dtype.is_float:
            divisor = self.pick(3, 7, 100, lambda: f"(({self.leaf(SCALAR, dtype)} & 63) + 1)")
            forms.append(lambda: f"({self.value(SCALAR, dtype, depth)} {self.pick('//', '%')} {divisor})")
        return forms

    def vector_forms(self, dtype, depth):
        def a(kind=VECTOR, of=dtype):
            return self.value(kind, of, depth)

        count = self.pick(1, 0, 2, dtype.lanes - 1, 9, "n")
        forms = [
            lambda: f"k.splat(hx.{dtype}, {a(SCALAR)})",
            lambda: f"{a(PAIR)}.{self.pick('lo', 'hi')}",
            lambda: f"hx.shift_lanes({a()}, {a()}, {count})",
            lambda: f"hx.rotate_lanes({a()}, {count})",
        ]
        if not dtype.is_float:
            other = self.pick(*(t for t in self.types if not t.is_float))
            forms.append(lambda: f"{a(of=other)}.bitcast(hx.{dtype})")
            forms += [lambda: self.instruction(VECTOR, dtype, depth)] * 3
        if wider := self.types_of(2 * dtype.size, dtype.is_float):
            wide, saturate = self.pick(*wider), not self.chance(30) or dtype.is_float
            shift = 0 if dtype.is_float else self.rng.randrange(16 * dtype.size)
            options = f"shift={shift}, round={bool(shift) and self.chance(50)}, saturate={saturate}"
            forms += [
                lambda: f"{a(PAIR, wide)}.astype(hx.{dtype})",
                *[lambda: f"hx.narrow({a(PAIR, wide)}, hx.{dtype}, {options})"] * 2,
                lambda: f"hx.pack({a(of=wide)}, {a(of=wide)}, hx.{dtype}, saturate={saturate})",
            ]
        return forms

    def instruction(self, kind, dtype, depth):
        """A use of k.op, on the bits of whichever integers there are."""

        def cast(operand):
            if isinstance(operand, int):
                return str(self.rng.randrange(operand))
            shape, lanes = operand
            source = self.pick(*(t for t in self.types if not t.is_float))
            convert = "astype" if shape == SCALAR else "bitcast"
            return f"{self.value(shape, source, depth)}.{convert}(hx.{lanes})"

        name, *operands = self.pick(*INSTRUCTIONS[kind])
        return f"k.op.{name}({', '.join(map(cast, operands))}).bitcast(hx.{dtype})"

    def pair_forms(self, dtype, depth):
        def a(of=dtype):
            return self.value(VECTOR, of, depth)

        forms = [lambda: f"hx.{self.pick('Pair', 'interleave', 'deinterleave')}({a()}, {a()})"]
        forms += [] if dtype.is_float else [lambda: self.instruction(PAIR, dtype, depth)]
        if narrower := self.types_of(dtype.size // 2, dtype.is_float):
            half = self.pick(*narrower)

            def widening(name):
                return (
                    f"hx.widening_{name}({a(half)}, {self.operand(VECTOR, half, depth)}).astype(hx.{dtype})"
                )

            forms += [
                lambda: f"{a(half)}.astype(hx.{dtype})",
                lambda: f"hx.{self.pick('widen', 'unpack')}({a(half)}).astype(hx.{dtype})",
                *[lambda: widening(self.pick("multiply", "add", "sub"))] * 2,
                lambda: f"({self.value(PAIR, dtype, depth)} + {widening('multiply')})",
            ]
        return forms


class Writer(Expressions):
    def __init__(self, rng, types):
        super().__init__(rng, types)
        self.lines = []
        self.indent = 1
        self.serial = 0
        self.seen_rows = dict.fromkeys(types, 1)
        self.first_assignable = 0
        self.has_own = True  # Per-thread scratch is not passed to routines outside a parallel loop.

    def emit(self, text):
        if self.chance(5):
            text = re.sub(r"hx\.[fiu]\d+", r"copy.deepcopy(\g<0>)", text)
        self.lines.append("    " * self.indent + text)

    def fresh(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def any_kind(self):
        return self.pick(VECTOR, VECTOR, VECTOR, VECTOR, SCALAR, SCALAR, PAIR), self.pick(*self.types)

    def depth(self):
        return self.pick(1, 0, 1, 2, 2, 3)

    def observe(self, text, kind, dtype):
        if kind == PAIR:
            self.observe(f"{text}.lo", VECTOR, dtype)
            self.observe(f"{text}.hi", VECTOR, dtype)
            return
        row = f"{self.seen_rows[dtype]}{f' + {self.thread_row}' if self.thread_row else ''}"
        self.seen_rows[dtype] += ROWS if self.thread_row else 1
        access = ".vector" if kind == VECTOR else ""
        self.emit(f"seen_{dtype}{access}[{row}, {self.index(VECTORS - 1, dtype.lanes)}] = {text}")

    @contextlib.contextmanager
    def block(self, header=None, counter=None):
        if header:
            self.emit(header)
        names, counters, start = list(self.names), list(self.counters), len(self.lines)
        self.indent += bool(header)
        self.counters += [counter] if counter else []
        yield
        for name in self.names[len(names) :]:
            if name.is_var or sum(name.text in line for line in self.lines[start:]) < 2:
                self.observe(f"{name.text}.get()" if name.is_var else name.text, name.kind, name.dtype)
        self.indent -= bool(header)
        self.names, self.counters = names, counters

    def define(self, kind, dtype, depth):
        name, text = self.fresh("a") + "_", self.value(kind, dtype, depth)
        self.emit(f"{name} = {text}{'.get()' if text.startswith('v') and text.endswith('_') else ''}")
        self.names.append(Name(name, kind, dtype))
        return name

    def declare(self, kind, dtype):
        name = self.fresh("v") + "_"
        initial = self.constant(dtype) if kind != PAIR and self.chance(50) else self.value(kind, dtype, 1)
        self.emit(f"{name} = k.var(hx.{dtype}, {initial}{', scalar=True' if kind == SCALAR else ''})")
        self.names.append(Name(name, kind, dtype, is_var=True))
        return self.names[-1]

    def store(self):
        kind, dtype = self.any_kind()
        tensor, kind = self.writable(dtype), SCALAR if kind == SCALAR else VECTOR
        value = self.value(kind, dtype, self.depth())
        if self.chance(40):
            # A recurrence through memory, at a distance that the indices decide.
            value = f"{self.load(kind, dtype, tensor)} + {value}"
        if kind == SCALAR:
            self.emit(f"{tensor}[{self.inside(dtype)}] = {value}")
        elif self.chance(15):
            only = f", where={self.test(VECTOR, dtype, 1)}" if self.chance(50) else ""
            self.emit(f"{tensor}.put({self.anywhere(dtype)}, value={value}{only})")
        elif self.chance(10):
            self.emit(f"{tensor}.unaligned[{self.inside(dtype)}] = {value}")
        else:
            self.emit(f"{tensor}.vector[{self.aligned(dtype)}] = {value}")

    def update(self, target=None, depth=None):
        variables = [name for name in self.names[self.first_assignable :] if name.is_var]
        target = target or (self.pick(*variables) if variables else self.declare(*self.any_kind()))
        alike = [v.text for v in variables if (v.kind, v.dtype) == (target.kind, target.dtype)]
        if len(alike) > 1 and depth is None and self.chance(25):
            group, held = self.rng.sample(alike, min(len(alike), self.pick(2, 3))), self.fresh("held")
            self.emit(f"{held} = {group[0]}.get()")
            for name, following in zip(group, [*group[1:], held], strict=True):
                self.emit(f"{name}.set({following})")
            return
        value = self.value(target.kind, target.dtype, self.depth() if depth is None else depth)
        forms = ["{} += {}", "{} += {}", "{}.set({})", "{} -= {}", "{} *= {}"]
        self.emit(
            self.pick(*forms, *([] if target.dtype.is_float else ["{} ^= {}"])).format(target.text, value)
        )

    def loop_block(self):
        name, unit = self.fresh("i"), self.pick(1, 1, *(t.lanes for t in self.types))
        has_room = VECTORS * math.prod(counter.highest + 1 for counter in self.counters) <= MOST_NESTED_TRIPS
        if has_room and unit > 1 and self.chance(50):
            stop = self.pick(*(self.columns[t] for t in self.types if t.lanes == unit))
            peel = ", peel=False" if self.chance(15) else ""
            return self.block(
                f"for {name} in k.range(0, {stop}, {unit}{peel}):", Counter(name, VECTORS - 1, unit)
            )
        if self.chance(4):
            ends = [f"m - {2**31 - 1} - 1", f"{2**31 - 1} - n"]
            step = self.pick(FAR, FAR + 12_345, -FAR)
            bounds = ", ".join(ends if step > 0 else ends[::-1])
            return self.block(f"for {name} in k.range({bounds}, {step}):", Counter(name, 2**31))
        fixed = self.pick(2, 0, 1, 3, 4, *([7, 13, LONG] if has_room else []))
        outer = [
            (c.text, c.highest)
            for c in self.counters
            if c.unit == 1 and c.highest <= (LONG if has_room else SHORT)
        ]
        outer += [("n", LONG)] * 2 if has_room else []
        stop, most = self.pick(
            (fixed, fixed), (fixed, fixed), ("m", SHORT), self.pick(("(m - 2)", 2), ("(w % 5)", 4)), *outer
        )
        start, step = self.pick(0, 0, 0, 1, "m"), self.pick(1, 1, 1, 1, 2, 3, -1, -2)
        if step < 0:
            start, stop = f"({stop} - 1)", f"({start} - 1)"
        bounds = ", ".join(f"{bound} * {unit}" if unit > 1 else str(bound) for bound in (start, stop, step))
        return self.block(f"for {name} in k.range({bounds}):", Counter(name, max(most - 1, 0), unit))

    def loop(self):
        for _ in range(self.pick(0, 1, 1, 2)):
            kind, dtype = self.any_kind()
            for _ in range(self.pick(1, 1, 2, 3)):
                self.declare(kind, dtype)
        with self.loop_block():
            self.statements()
            if self.chance(15):
                self.emit(f"k.leave({self.test(SCALAR, i32, 1)})")

    def recurrence(self):
        """A loop that pipelines deeply, with loads and stores a few iterations apart in one row."""
        dtype, name, row = self.pick(*self.types), self.fresh("i"), self.row()
        tensors = [tensor := self.writable(dtype), tensor, tensor, f"y_{dtype}"]
        kind = self.pick(VECTOR, VECTOR, VECTOR, SCALAR)
        position = self.pick(name, name, name, f"({LONG - 1} - {name})")

        def place():
            near = self.rng.randint(0, 4)
            if kind == SCALAR:
                return (
                    f"{self.pick(*tensors)}[{row}, {position} + {self.pick(near, near, 'm', self.wrapping)}]"
                )
            shift = self.pick(*[near] * 9, "m", self.wrapping)
            start = f"({self.pick(*[position] * 9, name, 3)} + {shift}) * {dtype.lanes}"
            access, nudge = self.pick(*[("vector", "")] * 7, ("unaligned", " + 5"))
            return f"{self.pick(*tensors)}.{access}[{row}, {start}{nudge}]"

        variables = [self.declare(kind, dtype) for _ in range(self.pick(0, 0, 1, 3))]
        with self.block(f"for {name} in k.range({self.pick('n', 'n', LONG, 9)}):", Counter(name, LONG - 1)):
            for _ in range(self.pick(1, 1, 2, 3)):
                self.names.append(loaded := Name(self.fresh("a") + "_", kind, dtype))
                self.emit(f"{loaded.text} = {place()}")
                self.emit(
                    f"{place()} = {loaded.text} * {self.value(kind, dtype, 1)} + {self.leaf(kind, dtype)}"
                )
                for _ in variables:
                    self.update()

    def compaction(self):
        """A loop whose accesses follow a variable, which advances by what the data says."""
        dtype, name, cursor = self.pick(*self.types), self.fresh("i"), self.fresh("cursor")
        kind = self.pick(VECTOR, SCALAR)
        access, unit = (".vector", dtype.lanes) if kind == VECTOR else ("", 1)

        def place():
            index = f"({self.pick(cursor, cursor, cursor, name)} + {self.pick(0, 0, 1, 4)}) * {unit}"
            return f"{self.pick('y', 'y', 's')}_{dtype}{access}[{self.row()}, {index}]"

        self.emit(f"{cursor} = k.var(hx.i32, 0, scalar=True)")
        with self.block(f"for {name} in k.range({self.pick('n', LONG, 9)}):", Counter(name, LONG - 1)):
            for _ in range(self.pick(1, 2, 2, 3)):
                value = self.value(kind, dtype, 1)
                value = f"{place()} + {value}" if self.chance(30) else value
                self.emit(f"{place()} = {value}")
            self.emit(f"{cursor} += hx.where({self.test(SCALAR, i32, 1)}, m * 0 + 1, {self.pick(0, 0, 1)})")

    def straight(self):
        for _ in range(self.pick(1, 2, 3)):
            self.pick(self.store, self.store, self.update)

    def nest(self):
        """A short loop that is all of the loop around it, or a loop with small branches."""
        for _ in range(self.pick(0, 1, 2)):
            self.declare(*self.any_kind())
        outer, inner, trips = self.fresh("i"), self.fresh("i"), self.pick(2, 3, 5, 9)
        with self.block(f"for {outer} in k.range({self.pick('n', 6)}):", Counter(outer, LONG - 1)):
            if self.chance(50):
                with self.block(f"for {inner} in k.range({trips}):", Counter(inner, trips - 1)):
                    self.straight()
                return
            self.straight()
            for header in (f"k.when({self.test(SCALAR, i32, 1)})", "k.otherwise()")[: self.pick(1, 2)]:
                with self.block(f"with {header}:"):
                    self.straight()

    def tile(self):
        """Many scalars of a row, which follow the counter."""
        dtype, name, step = self.pick(*self.types), self.fresh("i"), self.pick(1, 2)
        total = self.declare(VECTOR, dtype)
        with self.block(f"for {name} in k.range({self.pick('n', LONG - 1)}):", Counter(name, LONG - 1)):
            for _ in range(self.pick(4, 16)):
                start = self.pick(0, 1, 2, 3, 64, 65, "m * 2", "m * 2 + 1", "m * 4", "m * 6", "m * 8")
                self.emit(f"{total.text} += x_{dtype}[{self.rng.randrange(ROWS)}, {name} * {step} + {start}]")

    def routine(self):
        name, outside = (
            self.fresh("routine"),
            (self.names, self.first_assignable, self.has_mask, self.has_own),
        )
        tensors = [f"{stem}_{t}" for stem in ("x", "z", "y", "s", "seen") for t in self.types]
        tensors += [f"own_{t}" for t in self.types if self.thread_row]
        scalars = [each for each in self.names if each.kind == SCALAR and not each.is_var]
        given = ["k", *tensors, "n", "m", "far", "w", *(each.text for each in (*self.counters, *scalars))]
        self.emit("@hx.function")
        self.names, self.first_assignable, self.has_mask, self.has_own = scalars, 0, False, False
        with self.block(f"def {name}({', '.join(given)}):"):
            self.statements()
        self.names, self.first_assignable, self.has_mask, self.has_own = outside
        for _ in range(self.pick(1, 2)):
            self.emit(f"{name}({', '.join(given)})")

    def branch(self):
        with self.block(f"with k.when({self.test(SCALAR, i32, 1)}):"):
            self.statements()
        if self.chance(50):
            with self.block("with k.otherwise():"):
                self.statements()

    def parallel(self):
        name = self.fresh("p")
        bounds = self.pick(ROWS, f"1, {ROWS}", f"hx.minimum(n, {ROWS})")
        self.thread_row, self.first_assignable = name, len(self.names)
        with self.block(f"for {name} in k.parallel({bounds}):", Counter(name, ROWS - 1)):
            for t in self.types:
                self.emit(f"fill(k, [own_{t}], x_{t})")
            self.statements()
        self.thread_row, self.first_assignable = None, 0

    def crowd(self):
        """More values alive at once than there are registers."""
        kind, dtype = self.any_kind()
        count = self.rng.randint(20, 40) // (2 if kind == PAIR else 1)
        variables = [self.declare(kind, dtype) for _ in range(self.pick(0, count // 2, count))]
        with self.loop_block():
            names = [self.define(kind, dtype, 1) for _ in range(count - len(variables))]
            for variable in variables:
                self.update(variable, depth=self.pick(0, 0, 1))
            self.store()
            if names:
                for order in (names, names[::-1]):
                    self.observe(f"({' - '.join(order)})", kind, dtype)

    def constants(self):
        """More constants than registers, and an input that is needed again at the end."""
        dtype, name = self.pick(*self.types), self.fresh("i")
        with self.block(f"for {name} in k.range({self.pick('n', LONG)}):", Counter(name, LONG - 1)):
            first = text = self.define(VECTOR, dtype, 1)
            for index in range(self.rng.randint(10, 40)):
                factor, term = (0.5, 1 + index / 64) if dtype.is_float else (3, index + 1)
                text = f"({text} * {factor} + {term})"
            self.emit(f"{self.writable(dtype)}.vector[{self.aligned(dtype)}] = {text} - {first}")

    def statements(self):
        for _ in range(self.rng.randint(1, 4)):
            actions = [self.store, self.store, self.update, self.update]
            actions.append(lambda: self.define(*self.any_kind(), self.depth()))
            if self.chance(5):
                self.emit(f"k.prefetch(x_{self.types[0]}, {self.aligned(self.types[0])}, count=200)")
            if self.indent <= 3 and len(self.lines) < 40:
                actions += [self.loop] * (7 if self.indent == 1 else 1) + [self.branch]
                actions += (
                    [self.recurrence, self.recurrence, self.compaction] if len(self.counters) <= 1 else []
                )
                actions += [] if self.counters else [self.nest, self.nest, self.tile]
                actions += [self.routine]
                actions += (
                    [self.parallel] if self.indent <= 2 and not self.thread_row and self.has_own else []
                )
            self.pick(*actions)

    def preamble(self):
        yield FILL
        yield "def random_kernel(k):"
        yield f"    n = k.scalar('n', hx.i32, minimum=0, maximum={LONG})"
        yield f"    m = k.scalar('m', hx.i32, minimum=0, maximum={SHORT})"
        yield f"    far = k.scalar('far', hx.i32, minimum={FAR}, maximum={FAR + SHORT})"
        yield "    w = k.scalar('w', hx.i32)"
        for t, columns in self.columns.items():
            layout = self.pick("padded", "padded", "padded", "dense")
            yield f"    x_{t} = k.input('x_{t}', hx.{t}, ({ROWS}, {columns}))"
            yield f"    z_{t} = k.input('z_{t}', hx.{t}, ({ROWS}, {columns}), layout='{layout}')"
            yield f"    y_{t} = k.output('y_{t}', hx.{t}, ({ROWS + 1}, {columns}))"
            yield f"    s_{t} = k.scratch(hx.{t}, ({ROWS}, {columns}))"
            yield f"    seen_{t} = k.output('seen_{t}', hx.{t}, ({self.seen_rows[t]}, {VECTORS * t.lanes}))"
            yield f"    own_{t} = k.scratch(hx.{t}, ({ROWS}, {columns}), per_thread=True)"
            yield f"    fill(k, [y_{t}, s_{t}, seen_{t}], x_{t})"
        if f32 in self.types:
            yield "    mask = k.mask('mask', over=x_f32)"


def related_types(rng, floats):
    """Up to three types of neighbouring widths, which convert to each other."""
    allowed = [t for t in TYPES if floats or not t.is_float]
    first = rng.choice(allowed + [t for t in allowed if t.is_float])
    related = [t for t in allowed if t != first and t.size in (first.size // 2, first.size, first.size * 2)]
    return [first, *rng.sample(related, rng.randint(0, 2))]


def write_kernel(rng, floats=True, crowded=False, nests=False, types=None):
    """The source of a function `random_kernel`, and the type and shape of each input tensor."""
    writer = Writer(rng, types or related_types(rng, floats))
    with writer.block():
        if crowded:
            writer.pick(writer.crowd, writer.constants)
        for _ in range(2 * nests):
            writer.pick(writer.nest, writer.nest, writer.tile)
        writer.statements()
    shapes = {f"{name}_{t}": (t, (ROWS, columns)) for t, columns in writer.columns.items() for name in "xz"}
    return "\n".join([*writer.preamble(), *writer.lines, ""]), shapes
