"""The kernel language as docs/language.md describes it, run directly in NumPy. It shares no code with hvxdsl.

This module stands in for `hx`, and `Builder` for `k`. Integers are exact. A float carries a running error
bound: every operation may add four units in the last place of the magnitudes that went into it.
"""

import builtins
import functools
import operator
from dataclasses import dataclass

import numpy as np

ULPS = 4


@dataclass(frozen=True)
class DType:
    name: str

    @property
    def size(self):
        return int(self.name[1:]) // 8

    @property
    def lanes(self):
        return 128 // self.size

    @property
    def numpy(self):
        return np.dtype(f"{self.name[0]}{self.size}")

    @property
    def is_float(self):
        return self.name[0] == "f"

    def resized(self, factor, kind=None):
        return DType(f"{kind or self.name[0]}{int(self.size * 8 * factor)}")

    def __str__(self):
        return self.name


TYPES = f32, f16, i8, u8, i16, u16, i32, u32 = tuple(
    map(DType, ["f32", "f16", "i8", "u8", "i16", "u16", "i32", "u32"])
)
FLOAT = np.dtype([("value", "f8"), ("magnitude", "f8"), ("error", "f8")])


def floats(dtype, value, magnitude, error):
    limits = np.finfo(dtype.numpy)
    data = np.empty(np.shape(value), FLOAT)
    data["value"] = value
    data["magnitude"] = np.maximum(magnitude, limits.tiny)
    # Nothing is promised of a result that may have overflowed.
    data["error"] = np.where(data["magnitude"] + error < float(limits.max) / 4, error, np.inf)
    return Value(dtype, data)


def rounded(dtype, value, magnitude, error):
    limits = np.finfo(dtype.numpy)
    return floats(
        dtype, value, magnitude, error + ULPS * (float(limits.eps) * magnitude + float(limits.tiny))
    )


def exact(dtype, numbers):
    """A value of this type: integers wrap, and floats round."""
    if not dtype.is_float:
        return Value(dtype, np.asarray(numbers, np.int64).astype(dtype.numpy).astype(np.int64))
    value = np.asarray(numbers).astype(dtype.numpy).astype(float)
    return floats(dtype, value, np.abs(value), 0.0)


def saturated(dtype, numbers):
    limits = np.iinfo(dtype.numpy)
    return exact(dtype, np.clip(numbers, limits.min, limits.max))


def operands(*items):
    dtype = next(item.dtype for item in items if isinstance(item, Value))
    return dtype, *(item.data if isinstance(item, Value) else exact(dtype, item).data for item in items)


def arithmetic(operation):
    def apply(a, b):
        dtype, a, b = operands(a, b)
        if not dtype.is_float:
            return exact(dtype, operation(a, b))
        value = operation(a["value"], b["value"])
        if operation is operator.mul:
            error = a["error"] * (b["magnitude"] + b["error"]) + b["error"] * a["magnitude"]
            return rounded(dtype, value, a["magnitude"] * b["magnitude"], error)
        return rounded(dtype, value, a["magnitude"] + b["magnitude"], a["error"] + b["error"])

    return apply, lambda a, b: apply(b, a)


def comparison(operation):
    def apply(a, b):
        dtype, a, b = operands(a, b)
        return operation(a["value"], b["value"]) if dtype.is_float else operation(a, b)

    return apply


class Value:
    __array_ufunc__ = None

    """A scalar, vector or pair, as its data has no axis, one or two."""

    def __init__(self, dtype, data):
        self.dtype, self.data = dtype, np.asarray(data)

    __add__, __radd__ = arithmetic(operator.add)
    __sub__, __rsub__ = arithmetic(operator.sub)
    __mul__, __rmul__ = arithmetic(operator.mul)
    __and__, __rand__ = arithmetic(operator.and_)
    __or__, __ror__ = arithmetic(operator.or_)
    __xor__, __rxor__ = arithmetic(operator.xor)
    __lshift__, __rlshift__ = arithmetic(operator.lshift)
    __rshift__, __rrshift__ = arithmetic(operator.rshift)
    __floordiv__, __rfloordiv__ = arithmetic(operator.floordiv)
    __mod__, __rmod__ = arithmetic(operator.mod)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(
        comparison, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    )

    def __pow__(self, exponent):
        return functools.reduce(operator.mul, [self] * exponent)

    def __truediv__(self, number):
        return self * exact(self.dtype, 1 / number).converted(self.dtype)

    def __neg__(self):
        return 0 - self

    def __invert__(self):
        return exact(self.dtype, ~self.data)

    def __abs__(self):
        return maximum(self, -self) if self.dtype.is_float else exact(self.dtype, np.abs(self.data))

    def __index__(self):
        return int(self.data)

    @property
    def lo(self):
        return Value(self.dtype, self.data[0])

    @property
    def hi(self):
        return Value(self.dtype, self.data[1])

    def converted(self, dtype):
        if self.dtype.is_float and dtype.is_float:
            return rounded(dtype, self.data["value"], self.data["magnitude"], self.data["error"])
        return (
            saturated(dtype, np.trunc(self.data["value"])) if self.dtype.is_float else exact(dtype, self.data)
        )

    def astype(self, dtype):
        result = self.converted(dtype)
        if self.data.ndim == 0 or dtype.size == self.dtype.size:
            return result
        return Value(dtype, result.data.reshape(-1, 2).T if self.data.ndim == 1 else result.data.T.ravel())

    def bitcast(self, dtype):
        return exact(dtype, np.ascontiguousarray(self.data, self.dtype.numpy).view(dtype.numpy))


class Var(Value):
    def set(self, value):
        # A sum is carried in qfloat, and converting to that may round.
        held = Value(self.dtype, operands(self, value)[2]).converted(self.dtype)
        self.data = np.broadcast_to(held.data, self.data.shape)
        return self

    def get(self):
        return Value(self.dtype, self.data)

    def __iadd__(self, other):
        return self.set(self + other)

    def __isub__(self, other):
        return self.set(self - other)

    def __imul__(self, other):
        return self.set(self * other)

    def __ixor__(self, other):
        return self.set(self ^ other)


def Pair(lo, hi):
    return Value(lo.dtype, np.stack([lo.data, hi.data]))


def where(test, a, b):
    dtype, a, b = operands(a, b)
    return Value(dtype, np.where(test, a, b))


def extreme(choose):
    def apply(a, b):
        dtype, a, b = operands(a, b)
        if not dtype.is_float:
            return Value(dtype, choose(a, b))
        bounds = (np.maximum(a[field], b[field]) for field in ("magnitude", "error"))
        return floats(dtype, choose(a["value"], b["value"]), *bounds)

    return apply


minimum, maximum = extreme(np.minimum), extreme(np.maximum)
abs = builtins.abs


def clip(value, low, high):
    return minimum(maximum(value, low), high)


def normalise(value):
    return Value(value.dtype, value.data)


def saturating_add(a, b):
    dtype, a, b = operands(a, b)
    return saturated(dtype, a + b)


def saturating_sub(a, b):
    dtype, a, b = operands(a, b)
    return saturated(dtype, a - b)


def average(a, b, round=False):
    dtype, a, b = operands(a, b)
    return exact(dtype, (a + b + round) >> 1)


def fractional_multiply(a, b):
    dtype, a, b = operands(a, b)
    bits = 8 * dtype.size - 1
    return saturated(dtype, (a * b + (1 << bits - 1)) >> bits)


def widen(value):
    return value.astype(value.dtype.resized(2))


def widening(operation):
    def apply(a, b):
        dtype, a, b = operands(a, b)
        return operation(widen(Value(dtype, a)), widen(Value(dtype, b)))

    return apply


widening_add, widening_sub, widening_multiply = map(widening, (operator.add, operator.sub, operator.mul))


def _narrowed(dtype, value, shift, round, saturate):
    if dtype.is_float:
        return value.converted(dtype)
    return (saturated if saturate else exact)(dtype, (value.data + (round << shift >> 1)) >> shift)


def narrow(pair, dtype, shift=0, round=False, saturate=True):
    return _narrowed(dtype, Value(pair.dtype, pair.data.T.ravel()), shift, round, saturate)


def pack(first, second, dtype, saturate=True):
    return _narrowed(dtype, Value(first.dtype, Pair(first, second).data.ravel()), 0, False, saturate)


def unpack(value):
    wide = value.converted(value.dtype.resized(2))
    return Value(wide.dtype, wide.data.reshape(2, -1))


def reduction(combine):
    def apply(value):
        data = value.data.ravel()
        while len(data) > 1:
            data = combine(Value(value.dtype, data[0::2]), Value(value.dtype, data[1::2])).data
        return Value(value.dtype, data[0])

    return apply


reduce_sum, reduce_min, reduce_max = map(reduction, (operator.add, minimum, maximum))


def shift_lanes(low, high, count):
    return Value(low.dtype, Pair(low, high).data.ravel()[int(count) :][: low.dtype.lanes])


def rotate_lanes(value, count):
    return Value(value.dtype, np.roll(value.data, -int(count)))


def interleave(a, b):
    return Value(a.dtype, Pair(a, b).data.T.reshape(2, -1))


def deinterleave(a, b):
    return Value(a.dtype, Pair(a, b).data.reshape(-1, 2).T)


class Instructions:
    """Those of `k.op` that the random kernels use, as the HVX manual defines them."""

    def Vuw_vrmpyacc_VuwVubRub(self, total, vector, word):
        weights = int(word) >> np.arange(0, 32, 8) & 0xFF
        return exact(u32, total.data + vector.data.reshape(-1, 4) @ weights)

    def Vw_vaslacc_VwVwR(self, total, vector, count):
        return total + (vector << count)

    def Vuh_vabsdiff_VhVh(self, a, b):
        return exact(u16, np.abs(a.data - b.data))

    def V_valign_VVR(self, high, low, count):
        return shift_lanes(low, high, int(count) % 128)

    def Ww_vmpyacc_WwVhVh(self, total, a, b):
        return total + widening_multiply(a, b)

    def Wh_vadd_WhWh(self, a, b):
        return a + b


class Tensor:
    """Two axes. Integers are kept in their own type, so that views of them share their bytes."""

    def __init__(self, dtype, memory):
        self.dtype, self.memory = dtype, memory
        self.vector = self.unaligned = Vectors(self)

    def _value(self, stored):
        return Value(self.dtype, stored.copy()) if self.dtype.is_float else exact(self.dtype, stored)

    def _lanes(self, start, count):
        columns = int(start) + np.arange(count)
        return columns, (columns >= 0) & (columns < self.memory.shape[1])

    def __getitem__(self, index):
        return self._value(self.memory[int(index[0]), int(index[1])])

    def __setitem__(self, index, value):
        self.memory[int(index[0]), int(index[1])] = value.data

    def window(self, row, start):
        columns, inside = self._lanes(start, self.dtype.lanes)
        return where(inside, self._value(self.memory[int(row), columns * inside]), 0)

    def put(self, row, start, value, where=True):
        columns, inside = self._lanes(start, self.dtype.lanes)
        self.memory[int(row), columns[inside & where]] = value.data[inside & where]

    def view(self, shape, dtype, offset):
        elements = self.memory.view(dtype.numpy).ravel()[int(offset) :]
        return Tensor(dtype, elements[: np.prod(shape)].reshape(shape))


class Mask(Tensor):
    def valid(self, start, dtype):
        return self.window(0, start) != 0

    def length(self):
        return exact(i32, np.flatnonzero(self.memory["value"]).max(initial=-1) + 1)

    def count(self):
        return exact(i32, self.memory["value"].sum())


class Vectors:
    def __init__(self, tensor):
        self.tensor = tensor

    def __getitem__(self, index):
        return self.tensor.window(*index)

    def __setitem__(self, index, value):
        self.tensor.put(*index, value)


class Builder:
    op = Instructions()

    def __init__(self, inputs):
        self.inputs, self.outputs = inputs, {}

    def table(self, array, dtype):
        return Tensor(dtype, exact(dtype, array).data if dtype.is_float else array.astype(dtype.numpy))

    def input(self, name, dtype, shape, layout=None):
        return self.table(self.inputs[name], dtype)

    def scratch(self, dtype, shape, per_thread=False):
        return self.table(np.zeros(shape), dtype)

    def output(self, name, dtype, shape):
        self.outputs[name] = self.scratch(dtype, shape)
        return self.outputs[name]

    def mask(self, name, over):
        return Mask(f32, exact(f32, self.inputs[name][None]).data)

    def prefetch(self, *place, count):
        pass

    def scalar(self, name, dtype, minimum=None, maximum=None):
        return exact(dtype, self.inputs[name])

    def range(self, *bounds, peel=True):
        return (exact(i32, index) for index in range(*bounds))

    parallel = range

    def splat(self, dtype, value):
        data = value.data if isinstance(value, Value) else exact(dtype, value).data
        return Value(dtype, np.broadcast_to(data, dtype.lanes))

    def var(self, dtype, initial, scalar=False):
        is_pair = isinstance(initial, Value) and initial.data.ndim == 2
        return Var(dtype, np.empty(() if scalar else (2, dtype.lanes) if is_pair else dtype.lanes)).set(
            initial
        )

    def lane_index(self, dtype):
        return exact(dtype, np.arange(dtype.lanes))

    def valid(self, start, length, dtype):
        columns = int(start) + np.arange(dtype.lanes)
        return (columns >= 0) & (columns < int(length))


def function(routine):
    return routine


def fill(k, tensors, source):
    """What the kernels' own `fill` does, without its loops."""
    for tensor in tensors:
        columns = source.memory.shape[1]
        tensor.memory[:, :columns] = source.memory[1]


def mismatches(tensor, actual):
    """Where `actual` differs from the model's tensor, or lies outside its error bound."""
    if not tensor.dtype.is_float:
        return actual != tensor.memory
    error = tensor.memory["error"]
    with np.errstate(invalid="ignore"):
        return np.isfinite(error) & ~(np.abs(actual - tensor.memory["value"]) <= error)
