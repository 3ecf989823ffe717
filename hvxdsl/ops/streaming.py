"""Passing tensors through VTCM a tile at a time, while the next tile arrives and the last one leaves."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence

import hvxdsl as hx


def stream(
    k: hx.Builder, sources: Sequence[hx.Tensor], targets: Sequence[hx.Tensor] = (), *, rows: int
) -> Iterator[list[hx.Tensor]]:
    """A loop on the DSP over tiles of `rows` indices of the first axis. The last may have fewer.

    It gives a tile in VTCM for each source, filled, and then one for each target, to fill.
    """
    tensors = [*sources, *targets]
    if not tensors or not isinstance(rows, numbers.Integral) or rows < 1:
        raise hx.HvxError(f"stream needs a tensor and a positive integer of rows, but rows is {rows!r}")
    if len({each.max_shape[0] for each in tensors}) > 1:
        raise hx.HvxError(f"the first axes of {' and '.join(map(repr, tensors))} must be of one size")
    total, rows = tensors[0].shape[0], min(rows, tensors[0].max_shape[0])
    buffers = [
        k.scratch(each.dtype, (2, rows, *each.shape[1:]), per_thread=k.in_parallel, memory="vtcm")
        for each in tensors
    ]

    def tiles(index: hx.Scalar | int) -> list[tuple[hx.Tensor, hx.Tensor]]:
        """Each in VTCM, and where it lies in its tensor. A tile past either end is empty."""
        first = hx.clip(index * rows, 0, total)
        count = hx.clip(hx.minimum(total - index * rows, (index + 1) * rows), 0, rows)
        return [
            (buffer.at(index % 2).part(0, count), tensor.part(first, count))
            for buffer, tensor in zip(buffers, tensors, strict=True)
        ]

    def fetch(index: hx.Scalar | int) -> None:
        for near, far in tiles(index)[: len(sources)]:
            k.copy(near, far)

    def send(index: hx.Scalar | int) -> None:
        for near, far in tiles(index)[len(sources) :]:
            k.copy(far, near)

    fetch(0)
    # Empty copies count too, so every wait has as many later ones to leave.
    send(-1)
    for index in k.range((total + rows - 1) // rows, peel=False):
        fetch(index + 1)
        k.wait(leave=len(tensors))
        yield [near for near, _ in tiles(index)]
        send(index)
    k.wait()
