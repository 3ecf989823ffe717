"""A small transformer decoder as one library: resident weights, a KV cache in state, one call a token.

    python examples/decoder.py
    hvx emit examples/decoder.py:step examples/decoder.py:reset --name decoder -o libdecoder_skel.so

decoder.c calls the same library from C. The weights are seeded noise, so the tokens mean nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx
from hvxdsl import ops

VOCABULARY, WIDTH, HEADS, HIDDEN, LAYERS = 256, 128, 4, 256, 3
HEAD = WIDTH // HEADS
SHAPES = [(WIDTH, WIDTH)] * 4 + [(WIDTH, HIDDEN), (HIDDEN, WIDTH)]

Array = NDArray[np.float32]


class Model(NamedTuple):
    embedding: Array
    positions: Array
    layers: list[list[Array]]  # Query, key, value, output, up and down.
    head: Array


@functools.cache
def model(context: int) -> Model:
    rng = np.random.default_rng(0)

    def noise(shape: tuple[int, int], deviation: float) -> Array:
        return rng.normal(0, deviation, shape).astype(np.float32)

    layers = [[noise(shape, shape[0] ** -0.5) for shape in SHAPES] for _ in range(LAYERS)]
    return Model(
        noise((VOCABULARY, WIDTH), 1), noise((context, WIDTH), 1), layers, noise((WIDTH, VOCABULARY), 0.1)
    )


def by_head(rows: hx.Tensor) -> hx.Tensor:
    return rows.view((HEADS, rows.shape[0], HEAD), strides=(HEAD, WIDTH, 1))


@hx.function
def layer(
    k: hx.Builder, x: hx.Tensor, weights: list[ops.Weights], keys: hx.Tensor, values: hx.Tensor
) -> None:
    """Compiled once for all the layers. The last row of `keys` and of `values` is this token's, to fill."""
    w_query, w_key, w_value, w_output, w_up, w_down = weights
    normed, query, mixed, middle = (k.scratch(hx.f32, (1, WIDTH)) for _ in range(4))
    hidden, last = k.scratch(hx.f32, (1, HIDDEN)), keys.shape[0] - 1
    ops.rms_norm(k, normed, x)
    for target, w in ((query, w_query), (keys.part(last, 1), w_key), (values.part(last, 1), w_value)):
        project(k, target, normed, w)
    ops.attention(k, by_head(mixed), by_head(query), by_head(keys), by_head(values))
    ops.matmul(k, middle, mixed, w_output, epilogue=lambda total, skip: total + skip, operands=[x])
    ops.rms_norm(k, normed, middle)
    ops.matmul(k, hidden, normed, w_up, epilogue=lambda total: total * hx.math.sigmoid(total))
    ops.matmul(k, x, hidden, w_down, epilogue=lambda total, skip: total + skip, operands=[middle])


@hx.function
def project(k: hx.Builder, target: hx.Tensor, source: hx.Tensor, w: ops.Weights) -> None:
    ops.matmul(k, target, source, w)


@hx.kernel
def step(k: hx.Builder, context: int = 64) -> None:
    """Append a token, and give the logits of the next. A full cache gives status 14, and changes nothing."""
    token = k.scalar("token", hx.i32, 0, VOCABULARY - 1)
    logits = k.output("logits", hx.f32, (VOCABULARY,))
    seen = k.state("seen", hx.i32, (1,))
    keys, values = (k.state(name, hx.f32, (LAYERS, context, WIDTH)) for name in ("keys", "values"))
    length = k.dim("length", context, seen[0] + 1, least=1)
    seen[0] = length

    trained, x = model(context), k.scratch(hx.f32, (1, WIDTH))
    embedded = k.weights(trained.embedding).at(token), k.weights(trained.positions).at(length - 1)
    ops.map(k, x, lambda what, where: what + where, *embedded)
    for index, arrays in enumerate(trained.layers):
        weights = [ops.pack_weights(k, array) for array in arrays]
        layer(k, x, weights, keys.at(index).part(0, length), values.at(index).part(0, length))
    project(k, logits.view((1, VOCABULARY)), x, ops.pack_weights(k, trained.head))


@hx.kernel
def reset(k: hx.Builder) -> None:
    """Forget the tokens so far."""
    k.state("seen", hx.i32, (1,))[0] = 0


def logits_in_numpy(tokens: list[int], context: int = 64) -> NDArray[np.float64]:
    """From all the tokens, with no cache."""

    def norm(x: NDArray[np.float64]) -> NDArray[np.float64]:
        return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-5)

    trained, count = model(context), len(tokens)
    x = trained.embedding[tokens].astype(float) + trained.positions[:count]
    for *attention, w_output, w_up, w_down in trained.layers:
        query, key, value = ((norm(x) @ w).reshape(count, HEADS, HEAD).swapaxes(0, 1) for w in attention)
        scores = np.exp(query @ key.swapaxes(1, 2) / HEAD**0.5) * np.tri(count)
        x = (
            x
            + (scores / scores.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(count, WIDTH) @ w_output
        )
        hidden = norm(x) @ w_up
        x = x + hidden / (1 + np.exp(-hidden)) @ w_down
    return x[-1] @ trained.head


@step.reference(snr_db=110)
def first_step(token: NDArray[np.int32], context: int) -> NDArray[np.float64]:
    return logits_in_numpy([int(token)], context)


def generate(logits_after: Callable[[list[int]], NDArray[np.floating]], first: int, count: int) -> list[int]:
    tokens = [first]
    while len(tokens) < count:
        tokens.append(int(logits_after(tokens).argmax()))
    return tokens


if __name__ == "__main__":
    with hx.load(hx.library("decoder", [step, reset])) as dsp:
        print("DSP:  ", *generate(lambda tokens: dsp["step"](token=tokens[-1])["logits"], 1, 24))
        print("NumPy:", *generate(logits_in_numpy, 1, 24))
        print(f"The last token took {dsp.last.cycles:,} modelled cycles.")
