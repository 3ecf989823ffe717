"""The search for a convolution's plan: the fastest whose cache traffic is low enough."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from hvxdsl.ops.conv.cost import CACHE, Costs, Keep, Order, Plan, Problem
from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.partition import even_size
from hvxdsl.ops.permutes import LANES, ceil_div

# As multiples of moving each tensor once: traffic up to the goal is free, and past the limit a last resort.
GOAL, LIMIT = 1.8, 1.97
MOST_THREADS = 4
SLABS = (16, 24, 32, 48, 64, 88, 128, 192, 256)
RUNS = (1, 2, 4, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64)


@functools.cache
def best_plan(
    problem: Problem, costs: Costs, threads: int, tile: int | None = None, goal: float = GOAL
) -> Plan:
    """The order of its sums is the same for any number of threads, so the output is too."""
    if threads > 1:
        # Threads drift apart, which the estimate of their traffic leaves out.
        order = best_plan(problem, costs, 1, tile, goal).order
        return _search(problem, costs, tile, 0.85 * goal, threads, order)
    search = functools.partial(_search, problem, costs, tile, goal)
    plans = [search(1, order) for order in _orders(problem, costs)]
    plans.sort(key=lambda plan: _rank(plan, goal))
    # Threads need more scratch, so one thread gives up a little speed for an order that suits them too.
    close = (plan for plan in plans if _rank(plan, goal) <= (False, 1.04 * _rank(plans[0], goal)[1]))
    return next((plan for plan in close if search(MOST_THREADS, plan.order).traffic <= LIMIT), plans[0])


def _rank(plan: Plan, goal: float) -> tuple[bool, float]:
    return plan.traffic > LIMIT, (plan.packets + plan.renewal_packets) * max(plan.traffic / goal, 1)


def _search(
    problem: Problem, costs: Costs, tile: int | None, goal: float, threads: int, order: Order
) -> Plan:
    best, *slower = sorted(_plans(problem, costs, threads, tile, order), key=lambda plan: plan.packets)
    for plan in slower:
        if (False, plan.packets) >= _rank(best, goal):
            break
        best = min(best, plan, key=lambda each: _rank(each, goal))
    return best


def _orders(problem: Problem, costs: Costs) -> Iterator[Order]:
    channels = problem.in_channels
    if costs.most_channels is None:
        yield channels, False
        return
    limits = [most for most in (*SLABS, channels) if most <= costs.most_channels] or [8]
    for slab in sorted({min(ceil_div(even_size(channels, most), 8) * 8, channels) for most in limits}):
        if slab < channels:
            yield slab, True
        # A narrow output must not be rounded until every slab is in.
        if slab == channels or problem.y_size == 4:
            yield slab, False


def _plans(problem: Problem, costs: Costs, threads: int, tile: int | None, order: Order) -> Iterator[Plan]:
    (slab, sums_apart), groups = order, problem.groups
    runs = sorted({groups, *(even_size(groups, most) for most in RUNS)})
    smallest, *larger = _blocks(problem, costs, tile)
    for width, vectors in (
        smallest,
        *(each for each in larger if slab * each[1] * costs.input_bytes < CACHE),
    ):
        plan = functools.partial(Plan, problem, costs, threads, slab, sums_apart, width, vectors)
        step = vectors * costs.width - costs.overlap
        blocks = ceil_div(problem.frames, step)
        if not sums_apart:
            yield plan(groups, 1, Keep.NOTHING)
        for run in runs:
            spans = [] if sums_apart else [(blocks, Keep.WEIGHTS)]
            most = CACHE // (run * GROUP * step * 4)
            if slab < problem.in_channels and (most or run == 1):
                sizes = {even_size(blocks, most * eighths // 8) for eighths in (5, 6, 7, 8)}
                spans += [(1, Keep.BOTH), *((span, Keep.SUMS) for span in sorted(sizes))]
            for span, keep in spans:
                yield plan(run, span, keep)
                if span > 1 and threads > 1:
                    yield plan(run, span, keep, shares_blocks=True)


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
