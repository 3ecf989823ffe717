"""Orders and times for one iteration that keep its values short-lived, before packets are considered."""

from __future__ import annotations

from itertools import accumulate

from hvxdsl.compiler.packets.resources import forms_of, resource_totals
from hvxdsl.compiler.pipeline.problem import Problem

# What a register of each file is worth, in vectors.
_WORTH = {"V": 1.0, "R": 0.25, "Q": 4.0, "P": 1.0, "M": 0.0}
# Keeps the two ends of an edge in order when it has no latency.
_INSTANT = 1e-3
_MOST_RELAXATIONS = 8


class Iteration:
    def __init__(self, problem: Problem) -> None:
        self.count = len(problem.contents)
        self.edges = sorted(edge for edge in problem.edges if edge[0] != edge[1])
        self.after: list[list[tuple[int, int, int]]] = [[] for _ in range(self.count)]
        self.inputs: list[list[int]] = [[] for _ in range(self.count)]
        for source, target, latency, distance in self.edges:
            self.after[source].append((target, latency, distance))
            self.inputs[target] += [source] * (not distance)
        # A value that only its own packet reads is left out.
        self.lives = [life for life in problem.lives if any(each != (life.maker, 0) for each in life.readers)]
        self.made = [0.0] * self.count
        self.reads: list[list[tuple[int, int]]] = [[] for _ in range(self.count)]
        for index, life in enumerate(self.lives):
            self.made[life.maker] += _WORTH[life.file]
            for unit, distance in life.readers:
                self.reads[unit] += [(index, distance)] * ((unit, distance) != (life.maker, 0))
        totals = resource_totals(forms_of(item for unit in problem.contents for item in unit), problem.arch)
        self.bound = max(totals.values())
        demands = {each: resource_totals(forms_of(each), problem.arch) for each in set(problem.contents)}
        # The share of a packet that each unit takes of the busiest resources.
        loads = {
            contents: max(share * (totals[name] / self.bound) ** 4 for name, share in demand.items())
            for contents, demand in demands.items()
        }
        self.loads = [loads[each] for each in problem.contents]

    def orders(self) -> list[list[int]]:
        """The source's; one result after another; and all results in step."""
        heights = [0] * self.count
        for source, target, latency, distance in reversed(self.edges):
            if not distance:
                heights[source] = max(heights[source], heights[target] + latency)
        source_order = list(range(self.count))
        return [source_order, self._depth_first(), sorted(source_order, key=lambda unit: -heights[unit])]

    def _depth_first(self) -> list[int]:
        """Each unit comes when it is needed, deepest operand first, or as soon as it frees a register."""
        depths = [0] * self.count
        for unit, inputs in enumerate(self.inputs):
            depths[unit] = 1 + max((depths[each] for each in inputs), default=0)
        waits = [len(inputs) for inputs in self.inputs]
        unread = [{unit for unit, _ in life.readers} for life in self.lives]
        order: dict[int, None] = {}

        def frees_enough(unit: int) -> bool:
            freed = sum(
                _WORTH[self.lives[life].file] for life, _ in self.reads[unit] if len(unread[life]) == 1
            )
            return freed >= max(self.made[unit] - 1, 1)

        pending = [unit for unit in reversed(range(self.count)) if all(each[2] for each in self.after[unit])]
        while pending:
            unit = pending[-1]
            if unit in order:
                pending.pop()
            elif waits[unit]:
                pending += sorted(self.inputs[unit], key=lambda each: (depths[each], -each))
            else:
                order[unit] = None
                nearby = [target for target, _, distance in self.after[unit] if not distance]
                for target in nearby:
                    waits[target] -= 1
                for life, _ in self.reads[unit]:
                    unread[life].discard(unit)
                    nearby += unread[life] if len(unread[life]) == 1 else ()
                pending += [each for each in nearby if not waits[each] and frees_enough(each)]
        return list(order)

    def times(self, order: list[int], period: float, stretch: float) -> list[float] | None:
        """Start the units in order at the machine's pace, with each latency stretched to allow for conflicts.

        None if a recurrence then takes longer than the period.
        """
        times, pace = [0.0] * self.count, period / sum(self.loads)
        for unit, done in zip(order, accumulate(self.loads[each] for each in order), strict=True):
            times[unit] = (done - self.loads[unit]) * pace
        for _ in range(_MOST_RELAXATIONS):
            is_settled = True
            for source, target, latency, distance in self.edges:
                ready = times[source] + latency * stretch + _INSTANT - distance * period
                if ready > times[target]:
                    times[target] = ready
                    is_settled &= not distance
            if is_settled:
                self.delay(times, period, stretch)
                return times
        return None

    def delay(self, times: list[float], period: float, stretch: float) -> None:
        """Move each unit as late as it can go while that holds no more registers than it spares."""
        lives = self.lives
        for unit in reversed(range(self.count)):
            if not self.made[unit] or not self.after[unit]:
                continue
            latest = _INSTANT * -1 + min(
                [
                    times[target] + distance * period - latency * stretch
                    for target, latency, distance in self.after[unit]
                ]
            )
            if latest <= times[unit]:
                continue
            # An operand costs nothing until its other readers are done.
            ends = []
            for life, back in self.reads[unit]:
                others = [
                    times[each] + distance * period for each, distance in lives[life].readers if each != unit
                ]
                ends.append((max(others, default=times[unit]) - back * period, _WORTH[lives[life].file]))
            spared = self.made[unit]
            for end, worth in sorted(ends):
                spared -= worth
                if spared < 0:
                    latest = min(latest, end)
                    break
            times[unit] = max(times[unit], latest)
