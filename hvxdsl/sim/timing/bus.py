"""The way to DDR, which all threads' misses, prefetches, write-backs and copies share.

Threads take turns, so requests do not come in the order of their times. The bus is therefore a calendar of
short periods, and a request takes the first room at or after its time.
"""

from __future__ import annotations

from hvxdsl.sim.host.routines import Variable, during, forever, give, routine, when
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import select
from hvxdsl.sim.timing.records import BUCKETS, Model

# Costs are in parts of a cycle.
PART_BITS = 8
_PERIOD_BITS = 6
_FULL = 1 << _PERIOD_BITS + PART_BITS


def _booked(model: Model, period: Value) -> Value:
    bucket = model.bus[period & BUCKETS - 1]
    return select(bucket.period.eq(period), bucket.booked, 0)


@routine
def book(model: Model, time: Value, cost: Value) -> None:
    """Gives the cycles that the transfer waits."""
    time += model.bus_skew
    period, left = Variable(time >> _PERIOD_BITS), Variable(cost)
    with during(lambda: _booked(model, period.value) >= _FULL):
        period.value += 1
    start = (period.value << _PERIOD_BITS) + (_booked(model, period.value) >> PART_BITS)
    with forever():
        total = _booked(model, period.value) + left.value
        bucket = model.bus[period.value & BUCKETS - 1]
        bucket.period, bucket.booked = period.value, total.minimum(_FULL)
        with when(total <= _FULL):
            give((start - time).maximum(0))
        left.value, period.value = total - _FULL, period.value + 1


def is_crowded(model: Model, time: Value) -> Value:
    """Whether the bus was three quarters busy just before. A stall is then for bandwidth, and not latency."""
    period = time + model.bus_skew >> _PERIOD_BITS
    return _booked(model, period - 1) + _booked(model, period - 2) >= 3 * _FULL // 2
