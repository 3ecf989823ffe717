"""The search for the plan with the fewest estimated cycles."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from hvxdsl.ops.conv.cache import WAYS, ways_filled
from hvxdsl.ops.conv.cost import Costs, Plan, Problem
from hvxdsl.ops.partition import even_size
from hvxdsl.ops.permutes import LANES, ceil_div

SLABS = (16, 24, 32, 48, 64, 88, 128, 192, 256, 384, 512, 768)


def best_plan(
    problem: Problem, costs: Costs, threads: int, tile: int | None = None, vtcm_bytes: int = 0
) -> Plan:
    """Its slabs, and so the order of its sums and the output's bits, depend on neither threads nor VTCM."""
    blocks = _blocks(problem, costs, tile)
    alone = (Plan(problem, costs, 1, slab, *block) for slab in _slabs(problem, costs) for block in blocks)
    slab = _fastest(alone, 0).slab
    splits = (False, True) if threads > 1 else (False,)
    choices = itertools.product(blocks, splits, (True, False) if vtcm_bytes else (False,))
    plans = (Plan(problem, costs, threads, slab, *block, *rest) for block, *rest in choices)
    return _fastest((plan for plan in plans if plan.fits(vtcm_bytes) or not plan.in_vtcm), vtcm_bytes)


def _fastest(plans: Iterable[Plan], vtcm_bytes: int) -> Plan:
    """If none fits, the smallest."""
    return min(plans, key=lambda plan: (0 if plan.fits(vtcm_bytes) else plan.input_bytes, plan.cycles))


def _slabs(problem: Problem, costs: Costs) -> list[int]:
    channels = problem.in_channels
    if costs.most_channels is None:
        return [channels]
    limits = [most for most in (*SLABS, costs.most_channels, channels) if most <= costs.most_channels]
    sizes = {min(ceil_div(even_size(channels, most), 8) * 8, channels) for most in limits}
    # A group's weights are a column of the slab's rows, and must leave ways for the slab itself.
    cached = {size for size in sizes if ways_filled(size, problem.weight_pitch, 2) <= WAYS - 3}
    return sorted(cached or sizes)


def _blocks(problem: Problem, costs: Costs, tile: int | None) -> list[tuple[int, int]]:
    """The register tiles and blocks that are worth trying, both in vectors, smallest first."""
    row = ceil_div(problem.frames + costs.overlap, costs.width)
    # A block that is mostly overlap is worse than one that misses the cache.
    least = min(ceil_div(2 * costs.overlap + 1, costs.width), row)
    most = max(64 * LANES // costs.width, 4 * least)
    sizes = {least * factor for factor in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)}
    sizes |= {ceil_div(ceil_div(problem.frames, n) + costs.overlap, costs.width) for n in (1, 2, 3, 4)}
    sizes = {min(size, row) for size in sizes if least <= size <= most}
    if tile is not None:
        return [(tile, size) for size in sorted({ceil_div(size, tile) * tile for size in sizes})]
    return [(3 if size == 6 else min(size, 4), size) for size in sorted(sizes)]
