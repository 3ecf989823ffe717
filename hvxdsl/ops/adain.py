"""Adaptive instance normalisation, then the Snake activation y + sin(alpha * y)^2 / alpha."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.frames import Extent, as_f32, as_type
from hvxdsl.ops.lookahead import Lookahead, Region, fetch
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES

EPSILON = 1e-5
# sin(pi * r)^2 = z * P(z), where z = r^2 <= 1/4. These are P's coefficients, highest power first.
SINE_SQUARED = (-3.36634162, 13.0565419, -30.1029883, 42.727349, -32.469677, 9.86960436)
# Below this, the sine term (about alpha * y^2) is lost in y's rounding, and 1 / alpha might overflow.
TINY_ALPHA = 1e-12
PIVOT_STRIDE = 8
# Shorter rows take less time than a miss, so two are fetched ahead.
SHORT_ROW = 512


@hx.function
def adain_snake_pass(
    k: hx.Builder,
    source: hx.Tensor,
    target: hx.Tensor,
    extent: Extent,
    *,
    gains: hx.Tensor,
    shifts: hx.Tensor,
    alphas: hx.Tensor,
    gain_offset: float = 1.0,
) -> None:
    """Write the vectors of `target` up to the last valid frame. It may be `source`, and needs no scratch."""
    channels, frames = source.shape
    lanes = source.dtype.lanes
    count = extent.length if extent.mask is None else extent.mask.count()
    solid = hx.where(count == extent.length, extent.length // lanes, 0) * lanes
    sampled = (solid + PIVOT_STRIDE * lanes - 1) // (PIVOT_STRIDE * lanes) * lanes + count - solid
    per_sample, per_frame = (1.0 / hx.maximum(n, 1).astype(hx.f32) for n in (sampled, count))
    distance, valid = 1 + (frames < SHORT_ROW), Part(0, extent.length, frames)
    for share in Part.whole(channels).shared(k):
        fetch(k, Region(source, Part(share.first, distance, distance), valid))
        for c in share.each(k):
            ahead = Lookahead(k, 2, [Region(source, Part(c + distance, 1, 1), valid)])
            ahead.turn(0)
            row = Row(k, source.at(c), extent, solid)
            mean, variance = statistics(k, row, per_sample, per_frame)
            gain, shift = gains[c] + gain_offset if gain_offset else gains[c], shifts[c]
            # A constant channel has only rounding errors to normalise, and they would grow 316 times.
            is_constant = variance < (mean * 2.0**-27) ** 2
            scale = hx.where(is_constant, 0.0, gain * hx.math.rsqrt(variance + EPSILON))
            # No valid frame lies more than sqrt(frames) deviations from the mean.
            largest = hx.abs(mean * scale) + hx.abs(gain) * math.sqrt(frames) + hx.abs(shift)
            snake = Snake.of(scale, shift - mean * scale, alphas[c], largest)
            ahead.turn(1)
            for t, values, keep in row.vectors():
                results = [keep(j, snake(k, value)) for j, value in enumerate(values)]
                target.padded().vector[c, t] = as_type(results, target.dtype)


@dataclass(frozen=True)
class Row:
    """One channel. Its first `solid` frames are all valid, so the loop over them needs no mask."""

    k: hx.Builder
    tensor: hx.Tensor
    extent: Extent
    solid: hx.Scalar

    def vectors(
        self, stride: int = 1
    ) -> Iterator[tuple[hx.Scalar, list[hx.Vector], Callable[[int, hx.Vector], hx.Vector]]]:
        """Two loops on the DSP. Each gives a frame, the f32 vectors from there, and a way to mask them."""
        k, lanes, row = self.k, self.tensor.dtype.lanes, self.tensor.padded()
        for t in k.range(0, self.solid, stride * lanes):
            yield t, as_f32(row.vector[t]), lambda j, value: value
        for t in k.range(self.solid, self.extent.length, lanes, peel=False):

            def keep(j: int, value: hx.Vector, t: hx.Scalar = t) -> hx.Vector:
                kept: hx.Vector = hx.where(self.extent.valid(k, t + j * LANES), value, 0.0)
                return kept

            yield t, as_f32(row.vector[t]), keep


def statistics(
    k: hx.Builder, row: Row, per_sample: hx.Scalar, per_frame: hx.Scalar
) -> tuple[hx.Scalar, hx.Scalar]:
    """The mean and variance, in little more than one pass.

    Sums of x and x^2 would cancel when the mean is large. Sums about a pivot do not, and the mean of an
    eighth of the frames is within three deviations of the true one.
    """
    rough = k.var(hx.f32, 0.0)
    for _, values, keep in row.vectors(PIVOT_STRIDE):
        for j, value in enumerate(values):
            rough += keep(j, value)
    pivot = hx.reduce_sum(rough) * per_sample
    total, squares = k.var(hx.f32, 0.0), k.var(hx.f32, 0.0)
    for _, values, keep in row.vectors():
        for j, value in enumerate(values):
            centred = keep(j, hx.normalise(value - pivot))
            total += centred
            squares += centred * centred
    offset = hx.reduce_sum(total) * per_frame
    return pivot + offset, hx.maximum(hx.reduce_sum(squares) * per_frame - offset * offset, 0.0)


@dataclass(frozen=True)
class Snake:
    """snake(x * scale + shift), with the sine's phase in fixed point.

    One pipe does every float add and conversion, and reducing the phase in floats would take seven of
    them. As an integer count of periods it takes four: shifting out the whole periods is the reduction.
    """

    scale: hx.Scalar
    shift: hx.Scalar
    phase_scale: hx.Scalar
    phase_shift: hx.Scalar
    whole_bits: hx.Scalar
    coefficients: list[hx.Scalar]

    @staticmethod
    def of(scale: hx.Scalar, shift: hx.Scalar, alpha: hx.Scalar, largest: hx.Scalar) -> Snake:
        """`largest` bounds both terms of `x * scale + shift`, and so places the binary point."""
        periods = alpha * (1 / math.pi)
        exponent = (hx.abs(largest * periods).bitcast(hx.i32) >> 23) - 127
        whole_bits = hx.clip(exponent + 2, 0, 31)
        to_fixed = periods * ((127 + 32 - whole_bits) << 23).bitcast(hx.f32)
        per_alpha = hx.where(hx.abs(alpha) > TINY_ALPHA, 1.0 / alpha, 0.0)
        coefficients = [per_alpha * each for each in SINE_SQUARED]
        return Snake(
            scale, shift, scale * to_fixed, (shift * to_fixed).astype(hx.i32), whole_bits, coefficients
        )

    def __call__(self, k: hx.Builder, x: hx.Vector) -> hx.Vector:
        phase = ((x * self.phase_scale).astype(hx.i32) + self.phase_shift) << self.whole_bits
        # Lowering the exponent divides by 2^32 on an idle pipe. Saturation keeps zero at zero.
        exponent_step = k.splat(hx.u32, 32 << 23).bitcast(hx.u16)
        r = hx.saturating_sub(phase.astype(hx.f32).bitcast(hx.u16), exponent_step).bitcast(hx.f32)
        z = hx.qfloat(r * r)
        sine_term = z * hx.qfloat(k.splat(hx.f32, self.coefficients[0]))
        for coefficient in self.coefficients[1:]:
            sine_term = (sine_term + coefficient) * z
        y: hx.Vector = hx.normalise(sine_term + hx.qfloat(x * self.scale + self.shift))
        return y
