"""Floats as bytes with a scale for each block, which is how they meet four-bit weights."""

from __future__ import annotations

import math

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS
from hvxdsl.ops.product.microkernels import BLOCK
from hvxdsl.ops.sharing import common_scratch, jobs, prefetch
from hvxdsl.ops.views import ceil_div, rearranged, round_up, unravel

# A job has as many blocks as there are lanes, so that their scales are one vector.
_SPAN = WORDS * BLOCK
_SMALLEST_SCALE = 2.0**-24


def quantise_blocks(k: hx.Builder, a: hx.Tensor) -> hx.Tensor:
    """Rows of i8. From the next vector after each row, every block has two words.

    They are its scale as two f16, and -8 times its sum, which takes off the weights' offset.
    """
    depth, lanes = a.max_shape[-1], hx.i8.lanes
    parts, extras = ceil_div(depth, _SPAN), round_up(depth, lanes)
    stored = common_scratch(k, hx.i8, (*a.shape[:-1], extras + parts * 2 * lanes))
    counts, most = (*a.shape[:-1], parts), (*a.max_shape[:-1], parts)
    for job in jobs(k, math.prod(counts), math.prod(most)):
        *ahead, part = unravel(job.following, counts, most)
        prefetch(k, rearranged(a.at(*ahead), [None, 0]), 0, 1, part * _SPAN, _SPAN)
        *row, part = unravel(job.number, counts, most)
        first, source, target = part * _SPAN, a.at(*row), stored.at(*row)
        columns = range(0, min(_SPAN, extras), lanes)
        peaks = hx.max_each(
            [
                abs(each)
                for column in columns
                for each in elements.load(k, source, first + column, lanes, WORDS)
            ]
        )
        ideal = hx.maximum(peaks * (1 / 127), _SMALLEST_SCALE)
        scales = hx.narrow(hx.Pair(ideal, ideal), hx.f16)
        inverses = hx.math.reciprocal(hx.widen(scales).lo)
        sums = k.scratch(hx.i32, (len(columns), WORDS), per_thread=True)
        for vector in k.range(len(columns), peel=False):
            factors = [hx.lane(inverses, vector * 4 + each) for each in range(4)]
            quantised = hx.requantise(
                elements.load(k, source, first + vector * lanes, lanes, WORDS), factors, hx.i8
            )
            target.view((extras,)).put(first + vector * lanes, value=quantised)
            sums.vector[vector, 0] = hx.dot4(quantised, k.splat(hx.i8, -8))
        # Each block has eight adjacent sums, and each round adds neighbours.
        totals = [sums.vector[each % len(columns), 0] for each in range(_SPAN // lanes)]
        while len(totals) > 1:
            totals = [even + odd for even, odd in map(hx.deinterleave, totals[0::2], totals[1::2])]
        for half, words in enumerate(hx.interleave(scales.bitcast(hx.i32), totals[0])):
            target.vector[extras + (2 * part + half) * lanes] = words.bitcast(hx.i8)
    return stored.view((*a.shape[:-1], depth), strides=stored.strides)
