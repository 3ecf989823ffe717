"""Python's side of the model: its set-up, the threads' clocks, and what a call leaves in its records."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.host.routines import link
from hvxdsl.sim.memory import Memory, reserve
from hvxdsl.sim.semantics.dma import Transfer
from hvxdsl.sim.timing import checks
from hvxdsl.sim.timing.bus import PART_BITS
from hvxdsl.sim.timing.chip import Chip
from hvxdsl.sim.timing.races import poll_slot
from hvxdsl.sim.timing.records import (
    CONSTANTS,
    COPIES,
    LANES,
    LINE_BYTES,
    PREDICTORS,
    VECTOR,
    WRITE,
    Activity,
    Clock,
    Copy,
    Finding,
    Model,
)

# Each call books the bus from a time of its own, so that nothing is left over from the last.
_CALL_SPACING_BITS, _CALLS_APART = 40, 1 << 20
_WEAKLY_AS_HINTED = 1
_OLD_EPOCH = 1 << 31


class Moment(NamedTuple):
    """A point in one thread's run, which another thread can wait for."""

    now: int = 0
    core: int = 0
    seen: tuple[int, ...] = (0,) * LANES
    call: int = 0

    def latest(self, other: Moment) -> Moment:
        if self.call != other.call:
            return max(self, other, key=lambda moment: moment.call)
        seen = tuple(map(max, self.seen, other.seen))
        return Moment(max(self.now, other.now), max(self.core, other.core), seen, self.call)


@functools.cache
def _checks() -> dict[Any, Any]:
    return link(checks.start_copy, checks.check_access, checks.check_range)


class TimingModel:
    def __init__(self, chip: Chip, memory: Memory, *, profiles: bool, reports_races: bool) -> None:
        self.chip = chip
        self._owners: dict[int, Clock] = {}
        model = self.shared = Model.from_buffer(reserve(ctypes.sizeof(Model)))
        self.address = ctypes.addressof(model)
        for name in CONSTANTS.split():
            setattr(model, name, getattr(chip, name))
        model.read_cost, model.write_cost, model.dma_cost = (
            round((LINE_BYTES << PART_BITS) / rate)
            for rate in (chip.read_bandwidth, chip.write_bandwidth, chip.dma_bandwidth)
        )
        model.l2_sets, model.hertz = (chip.l2_kib << 10) // LINE_BYTES // chip.l2_ways, chip.hertz
        model.memory, model.profiles, model.reports_races = memory.host_address, profiles, reports_races
        self._array("seen", np.uint32)[:: LANES + 1] = 1
        self._seen = self._array("seen", np.uint32).reshape(LANES, LANES)
        slots = model.l2_sets * chip.l2_ways + 1
        self._slot_of = self._array("slot_of", np.uint16)
        self._lines = self._array("line_in", np.uint32)[:slots]
        self._slot_tables = (
            self._array("last_use", np.int64)[:slots],
            self._array("is_dirty", np.uint8)[:slots],
        )

    def _array(self, name: str, dtype: Any) -> NDArray[Any]:
        return np.frombuffer(memoryview(getattr(self.shared, name)).cast("B"), dtype)

    def start_call(self, start: int, clocks: list[Clock]) -> None:
        """Empty the caches and the predictors. All that has happened is ordered before what comes."""
        model = self.shared
        self._slot_of[self._lines] = 0
        for table in (self._lines, *self._slot_tables):
            table[:] = 0
        model.call += 1
        model.bus_skew = (model.call % _CALLS_APART + 1 << _CALL_SPACING_BITS) - start
        model.next_colour = model.lines_missed = model.spans_used = 0
        if model.stalls_used:
            model.stalls_used = self._array("stall_of", np.uint32)[:] = 0
        for clock in clocks:
            clock.prefetches_out, clock.spin_span = clock.prefetches_in, 0
            ctypes.memset(clock.predictors, _WEAKLY_AS_HINTED, PREDICTORS)
        if model.check_access:
            latest = self._seen.diagonal().copy()
            if latest.max() >= _OLD_EPOCH:
                latest[:] = self._array("histories", np.uint8)[:] = self._array("releases", np.uint8)[:] = 0
            self._seen[:] = latest + np.eye(LANES, dtype=np.uint32)

    def attach(self, clock: Clock, thread: int, others: list[Clock]) -> None:
        """Set up a new thread's clock, in the lane that the fewest running threads have."""
        taken = [other.lane for other in others]
        clock.lane = min(range(LANES), key=taken.count)
        clock.model, clock.thread, clock.cursor = self.address, thread, ctypes.addressof(self.shared.log)
        ctypes.memset(clock.predictors, _WEAKLY_AS_HINTED, PREDICTORS)

    def _load_checks(self) -> dict[Any, Any]:
        routines = _checks()
        for each in (checks.check_access, checks.check_range):
            setattr(self.shared, each.function.__name__, ctypes.cast(routines[each], ctypes.c_void_p).value)
        return routines

    def set_shared(self, is_shared: bool) -> None:
        if is_shared and not self.shared.check_access:
            self._load_checks()
        self.shared.is_shared = is_shared

    def release(self, clock: Clock) -> Moment:
        seen = self.shared.seen[clock.lane]
        moment = Moment(clock.now, clock.core, tuple(seen), self.shared.call)
        seen[clock.lane] += 1
        return moment

    def release_to_all(self, clock: Clock) -> None:
        """Order what a thread has done before all that any other goes on to do."""
        np.maximum(self._seen, np.array(self.release(clock).seen, np.uint32), out=self._seen)

    def acquire(self, clock: Clock, moment: Moment) -> None:
        clock.now, clock.core = max(clock.now, moment.now), max(clock.core, moment.core)
        if moment.call == self.shared.call:
            seen = self.shared.seen[clock.lane]
            seen[:] = list(map(max, seen, moment.seen))

    def allow_polling(self, site: int) -> None:
        self.shared.polls[poll_slot(site)] = site

    def take_finding(self) -> Finding:
        finding = Finding.from_buffer_copy(self.shared.finding)
        self.shared.finding.hazard = 0
        return finding

    def start_copy(self, clock: Clock, site: int, transfer: Transfer) -> None:
        model = self.shared
        if model.spare:
            number, model.spare = model.spare, model.copies[model.spare].link
        elif model.copies_made + 1 < COPIES:
            number = model.copies_made = model.copies_made + 1
        else:
            raise SimulationError("unsupported", f"more than {COPIES - 1:,} DMA copies are in flight at once")
        # The copy points to the clock, which must therefore outlive its thread.
        self._owners[number] = clock
        model.copies[number] = Copy(*transfer, site)
        start: Callable[[int, int, int], int] = self._load_checks()[checks.start_copy]
        start(self.address, ctypes.addressof(clock), number)

    def check_range(self, clock: Clock, site: int, address: int, size: int, *, write: bool) -> None:
        """For races, and for copies in flight."""
        if self.shared.held or self.shared.is_shared:
            check = self._load_checks()[checks.check_range]
            check(self.address, ctypes.addressof(clock), address, size, VECTOR | WRITE * write, site, 0)

    def held_copies(self) -> Iterator[Copy]:
        """The latest first."""
        number = self.shared.held
        while number:
            yield self.shared.copies[number]
            number = self.shared.copies[number].link

    def forget_copies(self, clocks: list[Clock]) -> None:
        """After a fault."""
        model = self.shared
        model.finding.hazard = 0
        if model.held:
            model.held = model.spare = model.copies_made = self._array("watchers", np.uint32)[:] = 0
            for clock in clocks:
                clock.moving = clock.newest = 0

    def stalls(self) -> Iterator[tuple[int, int, int, int]]:
        """The packet, its buffer's address, the cycles, and those among them when the bus was crowded."""
        for row in self.shared.stalls[: self.shared.stalls_used]:
            yield row.site, row.buffer, row.cycles, row.crowded_cycles

    def spans(self) -> Iterator[tuple[int, str, int, int]]:
        for span in self.shared.spans[: self.shared.spans_used]:
            yield span.thread, Activity(span.activity).name.lower(), span.start, span.end
