"""The search for a modulo schedule: a time for each unit, such that iterations can start `interval` apart."""

from __future__ import annotations

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, count, cycle

from hvxdsl.compiler.packets.dependences import MOST_STAGES
from hvxdsl.compiler.packets.resources import forms_of
from hvxdsl.compiler.pipeline.problem import Packets, Problem, Rules, Schedule, judge

_FAR = 1 << 30
# Placing the units of a dropped packet either ends soon or wanders off.
_MOST_REPAIRS = 60


@lru_cache(maxsize=512)
def search(problem: Problem, interval: int, registers: tuple[int, ...], effort: int) -> Schedule | None:
    """The best schedule found in about `effort` placements. It may need more than the given registers."""
    earliest = problem.earliest(interval)
    if earliest is None:
        return None
    placer = _Placer(Rules(problem, interval), earliest)
    best = None
    for attempt in count():
        times = placer.attempt(attempt)
        if times is not None:
            schedule = judge(problem, interval, times, registers)
            if schedule.stages <= MOST_STAGES and (best is None or schedule.cost < best.cost):
                best = schedule
        is_settled = best is not None and not any(best.excess) and attempt >= 3
        if is_settled or placer.placements >= effort:
            break
    return best


@lru_cache(maxsize=512)
def tighten(problem: Problem, schedule: Schedule, registers: tuple[int, ...], effort: int) -> Schedule | None:
    """A schedule one packet shorter, made by dropping a packet and placing its units anew.

    It is the one that comes nearest to fitting the registers, in about `effort` placements.
    """
    interval = schedule.interval - 1
    earliest = problem.earliest(interval)
    if earliest is None:
        return None
    placer = _Placer(Rules(problem, interval), earliest)
    sizes = Counter(time % schedule.interval for time in schedule.times)
    best = None
    for attempt, row in enumerate(cycle(sorted(range(schedule.interval), key=sizes.__getitem__))):
        if (times := placer.without_row(schedule, row, attempt)) is not None:
            found = judge(problem, interval, times, registers)
            if found.stages <= MOST_STAGES and (best is None or found.cost < best.cost):
                best = found
        # Starting an attempt costs about as much as placing a quarter of the units.
        if (
            best is not None and not any(best.excess)
        ) or placer.placements + attempt * placer.count // 4 > effort:
            break
    return best


class _Placer:
    """Places each unit as near as it can to those that it exchanges values with, evicting as needed."""

    def __init__(self, rules: Rules, earliest: list[int]) -> None:
        self.rules, self.earliest = rules, earliest
        self.count = len(earliest)
        self.random = random.Random(rules.interval)
        self.placements = 0
        problem = rules.problem
        users: dict[int, list[int]] = defaultdict(list)
        for unit in sorted(range(self.count), key=lambda each: len(problem.contents[each])):
            for form, _ in forms_of(problem.contents[unit]):
                if len(form.pipes) == 1:
                    users[form.pipes[0]].append(unit)
        self.scarce = [
            (units[0], set(units)) for units in users.values() if len(units) > 0.6 * rules.interval
        ]
        self.inputs: list[list[int]] = [[] for _ in earliest]
        self.outputs: list[list[int]] = [[] for _ in earliest]
        scalar_only = all(life.file in "RP" for life in problem.lives)
        for life in problem.lives:
            for unit, distance in life.readers:
                is_pointer = life.file == "R" and life.is_carried and not scalar_only
                if not distance and unit != life.maker and not is_pointer:
                    self.inputs[unit].append(life.maker)
                    self.outputs[life.maker].append(unit)

    def leaves_room(self, unit: int, row: int) -> bool:
        """Whether the units that need a scarce pipe would still find enough packets with it free."""
        kinds, fits, sums = self.rules.kinds, self.rules.fits, self.rows.sums
        for sample, users in self.scarce:
            kind = kinds[sample]
            if unit not in users and fits[sums[row] + kind] and not fits[sums[row] + kinds[unit] + kind]:
                waiting = len(users.difference(self.times))
                if waiting and sum([fits[each + kind] for each in sums]) <= waiting:
                    return False
        return True

    def order(self, attempt: int) -> list[int]:
        """Even attempts work back from the results, and odd ones forward."""
        units = list(range(self.count))
        if attempt == 4:
            return self.topological(self.tile_keys(), backward=True)[::-1]
        if attempt >= 2:
            noise = 0 if attempt < 4 else self.random.choice((1, 3, 8))
            keys = self.earliest if attempt % 4 >= 2 else units
            units = self.topological([key + noise * self.random.random() for key in keys], attempt % 2 == 0)
        if attempt % 2 == 0:
            return units[::-1]
        # Loads and what only reshapes them wait for their first reader, and are then placed just in time.
        waiting: set[int] = set()
        order: list[int] = []
        for unit in units:
            inputs = self.inputs[unit]
            if self.outputs[unit] and len(inputs) <= 1 and waiting.issuperset(inputs):
                waiting.add(unit)
                continue
            pending = [unit]
            while pending:
                order.append(pending.pop())
                pending += [each for each in dict.fromkeys(self.inputs[order[-1]]) if each in waiting]
                waiting.difference_update(pending)
        return order

    def tile_keys(self) -> list[float]:
        """Keys that finish first with the shared value that has fewest readers.

        A register tile then holds only its shorter side, whichever way round the source has it.
        """
        keys = [float(self.count)] * self.count
        for unit, inputs in enumerate(self.inputs):
            shared = [each for each in inputs if len(self.outputs[each]) > 1]
            if len(shared) > 1:
                keys[unit] = min(shared, key=lambda each: len(self.outputs[each]))
            elif inputs and not shared:
                keys[unit] = min(keys[each] for each in inputs)
        return keys

    def topological(self, keys: list[float], backward: bool) -> list[int]:
        """The units by their keys, adjusted so that each comes after its inputs."""
        for unit in reversed(range(self.count)) if backward else range(self.count):
            if backward:
                keys[unit] = min([keys[unit], *(keys[each] for each in self.outputs[unit])])
            else:
                keys[unit] = max([keys[unit], *(keys[each] for each in self.inputs[unit])])
        return sorted(range(self.count), key=keys.__getitem__)

    def attempt(self, attempt: int) -> list[int] | None:
        self.start(self.order(attempt), attempt)
        return self.settle(7 * self.count + 20)

    def without_row(self, schedule: Schedule, dropped: int, attempt: int) -> list[int] | None:
        """Start from a schedule that is one packet longer."""
        order = sorted(range(self.count), key=schedule.times.__getitem__)
        self.start(order if attempt % 2 else order[::-1], attempt)
        self.queue = []
        for unit in self.units:
            stage, row = divmod(schedule.times[unit], schedule.interval)
            time = stage * self.rules.interval + row - (row > dropped)
            early, late = self.window(unit)
            if row == dropped or not early <= time <= late:
                self.queue.append(self.ranks[unit])
            else:
                self.times[unit] = time
                self.rows.add(time % self.rules.interval, unit)
        return self.settle(_MOST_REPAIRS)

    def start(self, order: list[int], attempt: int) -> None:
        self.units, self.is_forward = order, attempt % 2 == 1
        self.ranks = {unit: index for index, unit in enumerate(order)}
        self.queue = list(range(self.count))
        self.times: dict[int, int] = {}
        self.forced: set[int] = set()
        self.rows = Packets(self.rules)
        self.cursor = 0  # Where the last unit with no placed neighbour went.

    def settle(self, placements: int) -> list[int] | None:
        """A time for each unit, unless the evictions go on too long."""
        for _ in range(placements):
            if not self.queue:
                return [self.times[unit] for unit in range(self.count)] if self.rows.are_legal else None
            self.placements += 1
            self.place(self.units[heapq.heappop(self.queue)])
        return None

    def window(self, unit: int) -> tuple[int, int]:
        """The times that the placed units allow."""
        times, early, late = self.times, -_FAR, _FAR
        for each, gap in self.rules.before[unit]:
            if each in times and times[each] + gap > early:
                early = times[each] + gap
        for each, gap in self.rules.after[unit]:
            if each in times and times[each] - gap < late:
                late = times[each] - gap
        return early, late

    def place(self, unit: int) -> None:
        rules, times = self.rules, self.times
        early, late = self.window(unit)
        fed = not times.keys().isdisjoint(self.inputs[unit])
        feeding = not times.keys().isdisjoint(self.outputs[unit])
        forward = fed if fed != feeding else self.is_forward
        start = (early if forward else late) if fed or feeding else min(max(self.cursor, early), late)
        later = range(max(start, early), min(start + rules.interval, late + 1))
        sooner = range(min(start, late), max(start - rules.interval, early - 1), -1)
        time = self.free_time(unit, chain(later, sooner) if forward else chain(sooner, later))
        if time is None:
            # Forcing a unit into the same place again would only undo the last eviction.
            reach = min(rules.interval, 2 + max(late - early + 1, 0))
            nudge = self.random.randrange(reach) if unit in self.forced else 0
            time = start + nudge if forward else start - nudge
            self.force(unit, time)
        self.rows.add(time % rules.interval, unit)
        times[unit] = time
        if not (fed or feeding):
            self.cursor = time

    def free_time(self, unit: int, candidates: Iterable[int]) -> int | None:
        """The first with room for the unit, or better, one that also spares the scarce pipes."""
        interval, first = self.rules.interval, None
        fits, sums, kind = self.rules.fits, self.rows.sums, self.rules.kinds[unit]
        for time in candidates:
            if fits[sums[time % interval] + kind]:
                if self.leaves_room(unit, time % interval):
                    return time
                first = time if first is None else first
        return first

    def force(self, unit: int, time: int) -> None:
        """Evict whatever keeps the unit from this time."""
        rules, times = self.rules, self.times
        self.forced.add(unit)
        violated = [each for each, gap in rules.before[unit] if each in times and times[each] + gap > time]
        violated += [each for each, gap in rules.after[unit] if each in times and times[each] - gap < time]
        for each in dict.fromkeys(violated):
            self.evict(each)
        rows, row = self.rows, time % rules.interval
        while not rows.has_room(row, unit):
            self.evict(self.random.choice(rows.obstacles(row, unit) or rows.units[row]))

    def evict(self, unit: int) -> None:
        self.rows.remove(self.times.pop(unit) % self.rules.interval, unit)
        heapq.heappush(self.queue, self.ranks[unit])
