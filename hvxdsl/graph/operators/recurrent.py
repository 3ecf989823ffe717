"""LSTM and GRU. One product projects the inputs of every step, and only the state's stays in the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hvxdsl.graph import nodes, products
from hvxdsl.graph.graph import Graph, known
from hvxdsl.graph.nodes import UnsupportedError
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.views import View

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_LSTM_ACTIVATIONS, _GRU_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"], ["Sigmoid", "Tanh"]


def _run(
    g: Graph,
    cell: str,
    x: View,
    w: View,
    r: View,
    biases: Callable[[int], tuple[View, list[View]]],
    lengths: View | None,
    initial: Sequence[View | None],
    direction: str,
    layout: int,
) -> list[View]:
    """`biases` gives a direction's bias for the projected inputs, and what else its cell takes."""
    x = x.moved(1, 0) if layout else x
    (steps, batch, _), (directions, _, hidden) = x.shape, known(r, "recurrent weights").shape
    if (
        directions != len(_DIRECTIONS[direction])
        or r.shape[1] != w.shape[1]
        or r.shape[1] != hidden * (2 + len(initial))
    ):
        raise UnsupportedError("has weights that do not suit its direction or its gates")
    if lengths is not None:
        g.require(g.apply("equal", lengths, steps), "has sequences that are shorter than its input")
    sequences, finals = [], []
    for at, is_backward in enumerate(_DIRECTIONS[direction]):
        bias, extras = biases(at)
        projected = g.rows(products.matmul(g, x, w.at(0, at).moved(0, 1)) + bias, broadcasts=False)
        firsts = [
            g.full((batch, hidden), 0, x.dtype) if each is None else each.at(layout, at) for each in initial
        ]
        firsts = [g.rows(g.reshape(each, (batch, hidden))) for each in firsts]
        inputs = [
            projected.flipped(0) if is_backward else projected,
            r.at(0, at).moved(0, 1),
            *firsts,
            *map(g.rows, extras),
        ]
        states = g.node(nodes.Recurrence(cell), inputs, (len(initial), steps + 1, batch, hidden), x.dtype)
        sequence = states.at(0, 0).slice(0, 1, steps)
        sequences.append((sequence.flipped(0) if is_backward else sequence).pick([0, 1, None, 2]))
        finals.append(states.slice(1, steps, 1))
    # With the directions inside the batch, joining them into one row is a view.
    y, final = g.concat(sequences, 2), g.concat(finals, 1)
    lasts = (final.at(0, at).moved(0, layout) for at in range(len(initial)))
    return [y.moved(1, 0) if layout else y.moved(2, 1), *lasts]


def _halves(g: Graph, b: View | None, w: View, direction: int) -> tuple[View, View]:
    both = (
        g.full((2, w.shape[1]), 0, w.dtype) if b is None else g.reshape(b.at(0, direction), (2, w.shape[1]))
    )
    return both.at(0, 0), both.at(0, 1)


@operator(
    "LSTM",
    direction=list(_DIRECTIONS),
    activations=[_LSTM_ACTIVATIONS, 2 * _LSTM_ACTIVATIONS],
    input_forget=[0],
    hidden_size=(),
)
def lstm(
    g: Graph,
    x: View,
    w: View,
    r: View,
    b: View | None = None,
    lengths: View | None = None,
    hidden: View | None = None,
    cell: View | None = None,
    peepholes: View | None = None,
    direction: str = "forward",
    layout: int = 0,
) -> list[View]:
    def biases(at: int) -> tuple[View, list[View]]:
        own, recurrent = _halves(g, b, w, at)
        return own + recurrent, [] if peepholes is None else [
            g.copy(g.reshape(peepholes.at(0, at), (3, r.shape[2])))
        ]

    return _run(g, "lstm", x, w, r, biases, lengths, [hidden, cell], direction, layout)


@operator(
    "GRU", direction=list(_DIRECTIONS), activations=[_GRU_ACTIVATIONS, 2 * _GRU_ACTIVATIONS], hidden_size=()
)
def gru(
    g: Graph,
    x: View,
    w: View,
    r: View,
    b: View | None = None,
    lengths: View | None = None,
    hidden: View | None = None,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[View]:
    def biases(at: int) -> tuple[View, list[View]]:
        own, recurrent = _halves(g, b, w, at)
        return own, [g.copy(recurrent)]

    return _run(
        g,
        "gru" if linear_before_reset else "gru_reset_first",
        x,
        w,
        r,
        biases,
        lengths,
        [hidden],
        direction,
        layout,
    )
