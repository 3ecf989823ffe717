"""The conversion tables that make bytes of a product's integer sums."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.ops.hmx.geometry import SIDE

Array = NDArray[Any]

# The gain is a 12-bit mantissa over 2 ** 11, times 2 ** (exponent - 24). The offset counts sixteenths.
_MANTISSA_BITS, _EXPONENT_BIAS, _MOST_EXPONENT = 11, 24, 31
_SIXTEENTHS, _MOST_OFFSET = 16, 0xFFF


def byte_tables(weights: Array, zero: int, gain: Array, offset: Array) -> Array | None:
    """For `trunc(clip((x - zero) @ weights * gain + offset, 0, 255))`, with weights [depth, column].

    None if the unit could be out by more than a step.
    """
    gain, offset = (np.broadcast_to(each, weights.shape[1]).astype(float) for each in (gain, offset))
    if not (np.isfinite(gain + offset) & (gain > 0)).all():
        return None
    fraction, exponent = np.frexp(np.maximum(gain, 2.0**-_EXPONENT_BIAS))
    mantissa = np.minimum(np.rint(np.ldexp(fraction, _MANTISSA_BITS + 1)), 4095).astype(np.int64)
    held = np.ldexp(mantissa, exponent - 1 - _MANTISSA_BITS)
    exponent = exponent.astype(np.int64) + _EXPONENT_BIAS - 1
    # The unit rounds the sum down to a sixteenth of a step, over the mantissa, before it multiplies.
    offset = offset + np.maximum(np.ldexp(mantissa, -_MANTISSA_BITS) / _SIXTEENTHS - held, 0) / 2
    coarse = np.clip(np.rint(offset * _SIXTEENTHS), 0, _MOST_OFFSET).astype(np.int64)
    bias = np.rint((offset - coarse / _SIXTEENTHS) / gain.clip(2.0**-_EXPONENT_BIAS))
    bias -= zero * weights.sum(0, dtype=np.int64)
    reach = 255.0 * np.abs(weights, dtype=np.int64).sum(0)
    is_too_small = reach * (2.0**-_EXPONENT_BIAS - gain) > 0.5
    if (is_too_small | (exponent > _MOST_EXPONENT) | (np.abs(bias) + reach >= 2**31)).any():
        return None
    low = (mantissa & 1) << 31 | coarse << 19 | exponent << 10 | mantissa >> 1 & 1023
    words = np.stack([low, bias.astype(np.int64)]).astype(np.uint32)
    return (
        np.pad(words, ((0, 0), (0, -len(low) % SIDE)))
        .reshape(2, -1, SIDE)
        .swapaxes(0, 1)
        .reshape(-1, 2 * SIDE)
    )
