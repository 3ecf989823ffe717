"""Attention against the whole score matrix in float64."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl import ops
from tests.ops.support import check, normal, run


def attend(q, key, value, mask=0.0):
    scores = q.astype(float) @ key.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value


def test_masked_heads_that_are_views_of_one_tensor():
    x, mask = normal(9, 3, 2, 20), normal(9, 9)
    mask[:, 6:], mask[1, 0] = -np.inf, np.finfo("f4").min
    q, key, value = x.transpose(1, 2, 0, 3)

    def heads(k, y, x, mask):
        parts = [x.at(0, each).view((2, 9, 20), strides=(20, 120, 1)) for each in range(3)]
        ops.attention(k, y, *parts, mask=mask)

    check(heads, attend(q, key, value, mask), x, mask, layout="dense")


def test_causal_over_several_blocks_at_run_time_sizes():
    q, key, value = normal(2, 70, 8), normal(1, 300, 8) * 3, normal(1, 300, 33)
    mask = np.triu(np.full((70, 300), -np.inf), 231)

    def causal(k, *tensors):
        ops.attention(k, *tensors, causal=True)

    check(causal, attend(q, key, value, mask), q, key, value, dims={70: 100, 300: 600}, threads=3)


def test_halves():
    q, key, value = (normal(rows, 16, seed=seed, dtype="f2") for seed, rows in enumerate((5, 40, 40)))
    check(ops.attention, attend(q, key, value), q, key, value, dtype=hx.f16, db=60)


def test_shapes_that_do_not_match_are_refused():
    q, key = normal(4, 8), normal(5, 8)
    with pytest.raises(hx.HvxError, match=r"attention needs \[..., q, v\]"):
        run(ops.attention, q, q, key, q)
