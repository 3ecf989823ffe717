"""Loops as a newcomer or a graph compiler would write them, untuned. `scheduling` runs them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import hvxdsl as hx
from hvxdsl.lang.kernel import Kernel
from hvxdsl.lang.math import cos, erf, exp, log, rsqrt, sigmoid, sin, tanh

LOOPS: dict[str, Kernel] = {}
VECTORS = 256

Formula = Callable[..., Any]


def listed(function: Callable[..., None]) -> None:
    LOOPS[function.__name__] = hx.kernel(function)


def elementwise(dtype: hx.DType = hx.f32, inputs: int = 1, by: int = 1) -> Callable[[Formula], Formula]:
    """Lists the loop that applies a formula to `by` vectors of each input in a trip."""

    def declare(formula: Formula) -> Formula:
        def loop(k: hx.Builder) -> None:
            count = VECTORS * dtype.lanes
            x, y = k.input("x", dtype, (inputs, count)), k.output("y", dtype, count)
            for first in k.range(0, count, by * dtype.lanes):
                for t in [first + index * dtype.lanes for index in range(by)]:
                    y.vector[t] = formula(*(x.vector[row, t] for row in range(inputs)))

        loop.__name__ = formula.__name__ + f"_by{by}" * (by > 1)
        listed(loop)
        return formula

    return declare


def polynomial(x: Any, terms: int, seed: float = 1.0) -> Any:
    return reduce(lambda total, index: total * x + seed / (index + 2), range(terms - 1), seed)


@elementwise(inputs=2, by=4)
@elementwise(inputs=2)
def angle(y: Any, x: Any) -> Any:
    ratio = hx.minimum(abs(x), abs(y)) / hx.maximum(abs(x), abs(y))
    result = polynomial(ratio * ratio, 9, 0.3) * ratio
    result = hx.where(abs(y) > abs(x), math.pi / 2 - result, result)
    result = hx.where(x < 0, math.pi - result, result)
    return hx.where(y < 0, -result, result)


@elementwise()
def horner_40(x: Any) -> Any:
    return polynomial(x, 40)


@elementwise()
def rational(x: Any) -> Any:
    return polynomial(x, 12) * x / polynomial(x * x, 10, 0.7)


@elementwise(by=2)
@elementwise()
def mish(x: Any) -> Any:
    return x * tanh(log(exp(x) + 1.0))


@elementwise()
def gelu(x: Any) -> Any:
    return x * 0.5 * (erf(x * 0.7071) + 1.0)


@elementwise(inputs=2)
def swiglu(x: Any, gate: Any) -> Any:
    return x * gate * sigmoid(gate)


@elementwise(inputs=2)
def power(x: Any, y: Any) -> Any:
    return exp(log(abs(x) + 0.5) * y)


@elementwise(inputs=3)
def rotation(x: Any, y: Any, turn: Any) -> Any:
    return x * cos(turn) - y * sin(turn)


@elementwise(inputs=2)
def box_muller(u: Any, v: Any) -> Any:
    square = log(abs(u) * 0.1 + 0.01) * -2.0
    return square * rsqrt(square) * cos(v * math.tau)


@elementwise(inputs=4)
def gru_cell(reset: Any, update: Any, new: Any, state: Any) -> Any:
    candidate = tanh(new + sigmoid(reset) * state)
    return candidate + sigmoid(update) * (state - candidate)


@elementwise(inputs=4)
def adam(weight: Any, gradient: Any, mean: Any, square: Any) -> Any:
    mean, square = mean * 0.9 + gradient * 0.1, abs(square) * 0.999 + gradient * gradient * 0.001
    return weight - mean * rsqrt(square + 1e-8) * 0.01


@elementwise()
def piecewise(x: Any) -> Any:
    result = x
    for index in range(12):
        result = hx.where(x > index * 0.3 - 1.7, x * (index + 0.5) + index * 0.11, result)
    return result


@elementwise(hx.f16)
def half_sigmoid(x: Any) -> Any:
    return sigmoid(x)


@elementwise(hx.f16, inputs=4)
def half_lstm_cell(enter: Any, new: Any, forget: Any, state: Any) -> Any:
    return sigmoid(enter) * tanh(new) + sigmoid(forget) * state


@elementwise(hx.f16)
def half_horner(x: Any) -> Any:
    return polynomial(x, 30, 0.9)


@elementwise(hx.u32)
def hash_rounds(x: Any) -> Any:
    for index in range(16):
        x = (x ^ x >> 5 + index % 7) + 0x9E37_79B9 * (index + 1) % 2**32 ^ 0x85EB_CA6B * (index + 3) % 2**32
    return x


@elementwise(hx.i16)
def thresholds(x: Any) -> Any:
    return sum(hx.minimum(x, index * 900 - 16_000) ^ index * 77 + 5 for index in range(20))


@elementwise(hx.u8, inputs=9)
def median_of_nine(*given: Any) -> Any:
    values = list(given)
    network = "12 45 78 01 34 67 12 45 78 03 58 47 36 14 25 47 42 64 42"
    for low, high in network.split():
        a, b = values[int(low)], values[int(high)]
        values[int(low)], values[int(high)] = hx.minimum(a, b), hx.maximum(a, b)
    return values[4]


@elementwise(hx.u8, inputs=3)
def luma(red: Any, green: Any, blue: Any) -> Any:
    parts = (hx.widening_multiply(each, weight) for each, weight in ((red, 77), (green, 150), (blue, 29)))
    return hx.narrow(reduce(lambda a, b: a + b, parts) >> 8, hx.u8)


@elementwise(hx.i8, inputs=2)
def quantised_add(a: Any, b: Any) -> Any:
    def rescaled(x: Any, y: Any) -> Any:
        total = hx.fractional_multiply(hx.widen(x) << 12, 0x5A00_0000)
        total += hx.fractional_multiply(hx.widen(y) << 12, 0x3100_0000)
        return hx.narrow((total + 2048 >> 12) - 3, hx.i16)

    return hx.narrow(hx.Pair(*map(rescaled, hx.widen(a), hx.widen(b))), hx.i8)


@listed
def depthwise(k: hx.Builder) -> None:
    x, weights = k.input("x", hx.u8, (18, 18, 128)), k.input("weights", hx.i8, (9, 128))
    y = k.output("y", hx.u8, (16, 16, 128))
    for r in k.range(16):
        for c in k.range(16):
            taps = [
                hx.widening_multiply(x.vector[r + tap // 3, c + tap % 3, 0], weights.vector[tap, 0])
                for tap in range(9)
            ]
            sums = [reduce(lambda a, b: a + b, map(hx.widen, half)) for half in zip(*taps, strict=True)]
            halves = (hx.narrow(hx.fractional_multiply(each, 0x4100_0000) >> 7, hx.i16) for each in sums)
            y.vector[r, c, 0] = hx.narrow(hx.Pair(*halves), hx.u8)


@listed
def max_pool(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f16, (33, 33, 64)), k.output("y", hx.f16, (16, 16, 64))
    for r in k.range(16):
        for c in k.range(16):
            taps = (x.vector[2 * r + tap // 3, 2 * c + tap % 3, 0] for tap in range(9))
            y.vector[r, c, 0] = reduce(hx.maximum, taps)


@listed
def fir_48(k: hx.Builder) -> None:
    x, taps = k.input("x", hx.f32, (VECTORS + 48, 32)), k.input("taps", hx.f32, 48)
    y = k.output("y", hx.f32, (VECTORS, 32))
    for t in k.range(VECTORS):
        y.vector[t, 0] = reduce(lambda a, b: a + b, (x.vector[t + i % 5, 0] * taps[i] for i in range(48)))


@listed
def stencil_5x5(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (68, 1024)), k.output("y", hx.f32, (64, 896))
    for c in k.range(0, 896, 32):
        for r in k.range(64):
            terms = (x.vector[r + i // 5, c + i % 5 * 32] * (0.1 + i / 50) for i in range(25))
            y.vector[r, c] = reduce(lambda a, b: a + b, terms)


@listed
def butterflies(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (2, 8, 4096)), k.output("y", hx.f32, (2, 8, 4096))
    for t in k.range(0, 4096, 32):
        points = [(x.vector[0, i, t], x.vector[1, i, t]) for i in range(8)]
        for span in (1, 2, 4):
            for i in (i for i in range(8) if not i & span):
                (a, b), (c, d), turn = points[i], points[i + span], 0.1 + math.pi * (i % span) / span
                c, d = c * math.cos(turn) - d * math.sin(turn), c * math.sin(turn) + d * math.cos(turn)
                points[i], points[i + span] = (a + c, b + d), (a - c, b - d)
        for i, (real, imaginary) in enumerate(points):
            y.vector[0, i, t], y.vector[1, i, t] = real, imaginary


@listed
def biquads(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (VECTORS, 32)), k.output("y", hx.f32, (VECTORS, 32))
    states = [(k.var(hx.f32), k.var(hx.f32)) for _ in range(4)]
    for t in k.range(VECTORS):
        value: Any = x.vector[t, 0]
        for index, (first, second) in enumerate(states):
            b0, b1, b2, a1, a2 = (0.05 * (term + 1) + 0.007 * index for term in range(5))
            result = value * b0 + first
            first.set(value * b1 - result * a1 + second)
            second.set(value * b2 - result * a2)
            value = result
        y.vector[t, 0] = value


@listed
def lstm_cells(k: hx.Builder) -> None:
    gates, y = k.input("gates", hx.f32, (64, 4, 96)), k.output("y", hx.f32, (64, 96))
    cell = k.scratch(hx.f32, 96)
    for t in range(0, 96, 32):
        cell.vector[t] = 0.0
    for step in k.range(64):
        for c in k.range(0, 96, 32):
            enter, forget, new, leave = (gates.vector[step, gate, c] for gate in range(4))
            cell.vector[c] = state = sigmoid(forget) * cell.vector[c] + sigmoid(enter) * tanh(new)
            y.vector[step, c] = sigmoid(leave) * tanh(state)


@listed
def short_rows(k: hx.Builder) -> None:
    x, bias = k.input("x", hx.f32, (64, 192)), k.input("bias", hx.f32, 192)
    y = k.output("y", hx.f32, (64, 192))
    for r in k.range(64):
        for c in k.range(0, 192, 32):
            y.vector[r, c] = tanh(x.vector[r, c] + bias.vector[c])


@listed
def short_softmax(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (128, 128)), k.output("y", hx.f32, (128, 128))
    for r in k.range(128):
        largest, total = k.var(hx.f32, -1e30), k.var(hx.f32)
        for c in k.range(0, 128, 32):
            largest.set(hx.maximum(largest, x.vector[r, c]))
        peak = hx.reduce_max(largest.get())
        for c in k.range(0, 128, 32):
            y.vector[r, c] = weight = exp(x.vector[r, c] - peak)
            total += weight
        scale = 1.0 / k.splat(hx.f32, hx.reduce_sum(total.get()))
        for c in k.range(0, 128, 32):
            y.vector[r, c] = y.vector[r, c] * scale


@listed
def moments(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (4 * VECTORS, 32)), k.output("y", hx.f32, (4, 32))
    sums = [k.var(hx.f32) for _ in range(4)]
    for t in k.range(4 * VECTORS):
        value = x.vector[t, 0]
        for total, term in zip(sums, (value, value * value, value * value * value, abs(value)), strict=True):
            total.set(total + term)
    for index, total in enumerate(sums):
        y.vector[index, 0] = total


@listed
def sum_of_40_rows(k: hx.Builder) -> None:
    x, y = k.input("x", hx.i32, (40, 4096)), k.output("y", hx.i32, 4096)
    for t in k.range(0, 4096, 32):
        y.vector[t] = sum(x.vector[r, t] for r in range(40))


@listed
def block_transpose(k: hx.Builder) -> None:
    x, y = k.input("x", hx.i16, (24, 64, 64)), k.output("y", hx.i16, (64, 24, 64))
    for c in k.range(64):
        for r in range(24):
            y.vector[c, r, 0] = x.vector[r, c, 0]


@listed
def dot_tile(k: hx.Builder) -> None:
    a, b = k.input("a", hx.u32, (12, 512)), k.input("b", hx.u8, (512, 128))
    c = k.output("c", hx.u32, (12, 32))
    sums = [k.var(hx.u32) for _ in range(12)]
    for q in k.range(512):
        for row, total in enumerate(sums):
            total.set(k.op.Vuw_vrmpyacc_VuwVubRub(total.get(), b.vector[q, 0], a[row, q]))
    for row, total in enumerate(sums):
        c.vector[row, 0] = total


@listed
def float_tile(k: hx.Builder) -> None:
    a, b = k.input("a", hx.f32, (6, 256)), k.input("b", hx.f32, (256, 128))
    c = k.output("c", hx.f32, (6, 128))
    sums = {(row, column): k.var(hx.f32) for row in range(6) for column in range(0, 128, 32)}
    for q in k.range(256):
        for (row, column), total in sums.items():
            total.set(total + b.vector[q, column] * a[row, q])
    for (row, column), total in sums.items():
        c.vector[row, column] = total


@listed
def flagged_rows(k: hx.Builder) -> None:
    x, flags = k.input("x", hx.f32, (VECTORS, 32)), k.input("flags", hx.i32, VECTORS)
    y, z = k.output("y", hx.f32, (VECTORS, 32)), k.output("z", hx.f32, 32)
    largest = k.var(hx.f32)
    for t in k.range(VECTORS):
        value = exp(x.vector[t, 0])
        with k.when((flags[t] & 1) == 0):
            y.vector[t, 0] = value
        with k.otherwise():
            y.vector[t, 0] = x.vector[t, 0]
            largest.set(hx.maximum(largest, value))
    z.vector[0] = largest
