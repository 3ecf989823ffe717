"""The work in each step, and the fewest cycles in which the machine could do it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hvxdsl.graph import integers, nodes, sizes, winograd
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.nodes import LANES, Node
from hvxdsl.graph.sizes import Size, Symbol, product
from hvxdsl.graph.storage import Storage
from hvxdsl.graph.tiling import TileStep
from hvxdsl.graph.views import View
from hvxdsl.ops.hmx.geometry import SIDE
from hvxdsl.sim import Chip

# What one packet can do, by the bytes of a factor.
MULTIPLY_ADDS_A_PACKET = {4: LANES, 2: 2 * LANES, 1: 8 * LANES}


class Bound(NamedTuple):
    cycles: int
    resource: str


def multiply_adds(step: Step) -> Size:
    """As the operator defines them, whatever the method."""
    if (node := step.anchor) is None:
        return 0
    inputs = node.inputs
    match node.operation:
        case nodes.MatMul():
            return product(node.shape) * inputs[0].shape[-1]
        case nodes.Conv(transposed=transposed):
            return product((inputs[0].shape if transposed else node.shape)[:-1]) * inputs[1].count
        case nodes.Attention():
            queries, keys, values = inputs[:3]
            return product(node.shape[:-1]) * keys.shape[-2] * (queries.shape[-1] + values.shape[-1])
        case nodes.Recurrence():
            return product(inputs[0].shape[:-1]) * inputs[1].count
    return 0


def bounds_of(
    steps: Sequence[Step], storage: Storage, threads: int, actual: Mapping[Symbol, int]
) -> Iterator[Bound]:
    """For each step, the slowest of its multiplies, its vectors, and its reads from DDR."""
    chip, seen = Chip.load(), set[Node]()

    def count(size: Size) -> int:
        return int(sizes.evaluate(size, actual))

    def elements(x: View) -> int:
        return min(count(x.compact().count), count(product(x.node.shape)))

    for step in steps:
        anchor, factor_bytes = step.anchor, 4
        packets = {"vectors": count(product(step.result.shape)) / LANES}
        if anchor is not None:
            factor_bytes = 1 if integers.is_product(anchor) else storage.factors(anchor).size
            packets["multiplies"] = count(multiply_adds(step)) / MULTIPLY_ADDS_A_PACKET[factor_bytes]
            if step.is_winograd:
                packets["multiplies"] *= winograd.shape_of(anchor).share_of_multiplies
            elif isinstance(anchor.operation, nodes.Reduce):
                packets["vectors"] = elements(anchor.inputs[0]) / LANES
        # Weights are cold at their first use. Of the rest, L2 may hold as much as fits.
        cold = warm = 0
        for x in {x.node: x for x in step.reads if x.node not in storage.vtcm.offsets}.values():
            is_weights = isinstance(x.node.operation, nodes.Constant)
            nbytes = elements(x) * (factor_bytes if is_weights else storage.dtype(x.node).size)
            cold, warm = (cold + nbytes, warm) if is_weights and x.node not in seen else (cold, warm + nbytes)
            seen.add(x.node)
        limits = {name: each * chip.vector_issue / threads for name, each in packets.items()}
        if isinstance(step, TileStep):
            # A tile of bytes has twice the rows.
            pair = chip.hmx_u8 / 2 if step.bytes else chip.hmx_f16
            limits["multiplies"] = count(multiply_adds(step)) / SIDE**3 * pair
        fetched = cold + max(warm - (chip.l2_kib << 10), 0)
        limits["memory"] = fetched / max(chip.read_bandwidth, chip.dma_bandwidth)
        yield max(Bound(math.ceil(cycles), name) for name, cycles in limits.items())
