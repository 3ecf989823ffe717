"""Keeping one register file within its limit, by evicting the one needed furthest ahead."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter, from_plain_register, to_plain_register
from hvxdsl.compiler.ir.nodes import (
    CALLS,
    Carried,
    Loop,
    Node,
    Op,
    Pseudo,
    Slot,
    free_values,
    loops,
    operations,
    results_of,
    uses_of,
    values_in,
)
from hvxdsl.compiler.ir.registers import REGISTERS, Limits
from hvxdsl.compiler.passes.cleanup import count_uses
from hvxdsl.compiler.passes.floats import to_ieee, to_qfloat
from hvxdsl.compiler.registers.liveness import Liveness
from hvxdsl.errors import Location
from hvxdsl.isa import Form

# The registers that a loop's carried values must leave for its temporaries.
_HEADROOM = {"V": 6, "R": 6, "Q": 2, "P": 2}
_NEVER = 1 << 30
_LONGEST_RECIPE = 5
# Storing this many vectors while a loop runs is routine, and not worth a note.
_FEW_PARKED = 8


def spill(nodes: list[Node], file: str, limits: Limits) -> Counter[Location | None]:
    """Change the nodes in place, and return how many values each line of source had to spill."""
    pressure = max(Liveness(nodes, scheduled=False).pressure_in(file))
    has_call = any(op.code in CALLS for op in operations(nodes))
    if pressure <= len(REGISTERS[file]) and not limits.is_lowered(file) and not has_call:
        return Counter()
    spiller = _Spiller(file, limits, nodes)
    spiller.demote_carried(nodes)
    spiller.forget_measures()
    spiller.region(nodes, None, _Scope({}, spiller.limit(None, nodes)))
    return spiller.spilled


def _constants(nodes: list[Node]) -> dict[Value, Op]:
    """The values that a few instructions can make from nothing. They are made again rather than stored."""
    recipes: dict[Value, Op] = {}
    lengths: dict[Value, int] = {}
    for op in operations(nodes):
        if (
            isinstance(op.code, Form)
            and len(op.results) == 1
            and (op.access is None or op.access.buffer.content)
        ):
            length = 1 + sum(lengths.get(each, _NEVER) for each in op.uses())
            # The files are spilled in turn, so a recipe may use only its own and those that come later.
            if length <= _LONGEST_RECIPE and all(
                each.file in ("R", "V" * (op.results[0].file != "R")) for each in op.uses()
            ):
                recipes[op.results[0]] = Op(op.code, op.results, op.args, op.location, op.access)
                lengths[op.results[0]] = length
    return recipes


@dataclass
class _Scope:
    """The state of one region."""

    resident: dict[Value, Value]  # Each value in a register, and its present name.
    limit: int
    pinned: Collection[Value] = ()  # They belong to an outer region, and must stay for the next iteration.
    uses: dict[Value, deque[int]] = field(default_factory=lambda: defaultdict(deque))
    stored: list[Value] = field(default_factory=list)
    loop: Loop | None = None


class _Spiller(MachineWriter):
    def __init__(self, file: str, limits: Limits, nodes: list[Node]) -> None:
        super().__init__()
        self.file, self.limits = file, limits
        self.slots: dict[Value, Slot] = {}
        self.spilled: Counter[Location | None] = Counter()
        self.recipes = _constants(nodes)
        self.recent: set[Value] = set()  # Read by the next few operations.
        self.forget_measures()

    def forget_measures(self) -> None:
        self.frees: dict[Loop, list[Value]] = {}
        self.peaks: dict[Loop, tuple[int, int]] = {}

    def limit(self, origin: object, nodes: list[Node]) -> int:
        """Copies come later and need a register, but a kernel was planned to use them all."""
        limit = self.limits.of(origin)[self.file]
        has_kernel = any(_is_kernel(node) for node in nodes)
        return limit if has_kernel or self.file in "PQ" else min(limit, len(REGISTERS[self.file]) - 2)

    def mine(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in dict.fromkeys(values) if value.file == self.file]

    def free(self, loop: Loop) -> list[Value]:
        if loop not in self.frees:
            self.frees[loop] = self.mine(free_values(loop))
        return self.frees[loop]

    def reads(self, node: Node) -> list[Value]:
        return self.mine(node.uses() if isinstance(node, Op) else node.entry_uses() + self.free(node))

    def measure(self, loop: Loop) -> tuple[int, int]:
        """The peak of the loop's own values; and the same with outer values reloaded where needed."""
        if loop in self.peaks:
            return self.peaks[loop]
        outer = set(self.free(loop))
        live = set(self.mine(loop.exit_uses())) - outer
        own = demand = len(live)
        for node in reversed(loop.body):
            made, read = self.mine(results_of(node)), self.reads(node)
            peak = len(live.union(made))
            live.difference_update(made)
            if isinstance(node, Loop):
                inner_own, inner_demand = self.measure(node)
                live.update(each for each in self.free(node) if each not in outer)
                reloaded = len(outer.intersection(self.free(node))) if node.is_innermost else 0
                own, demand = (
                    max(own, len(live) + inner_own),
                    max(demand, len(live) + inner_demand + reloaded),
                )
            elif node.code in CALLS:
                own = demand = _NEVER
            live.update(each for each in read if each not in outer)
            borrowed = len(outer.intersection(read if isinstance(node, Op) else node.entry_uses()))
            own, demand = max(own, peak, len(live)), max(demand, peak, len(live) + borrowed)
        entering = len(self.mine(loop.entry_uses()))
        own, demand = max(own, entering), max(demand, entering)
        if loop.scheduled:
            own = demand = self.packet_peak(loop)
        self.peaks[loop] = own, demand
        return own, demand

    def packet_peak(self, loop: Loop) -> int:
        outer = list(dict.fromkeys([*loop.entry_uses(), *free_values(loop)]))
        liveness = Liveness([Op(Pseudo.ENTRY, tuple(outer), (), None), loop], scheduled=False)
        excluded = set(outer)
        return max(liveness.pressure(lambda value: value.file == self.file and value not in excluded))

    def store(self, value: Value, slot: Slot) -> None:
        plain = to_ieee(self, value) if value.qfloat else to_plain_register(self, value)
        self.add(Op(Pseudo.SPILL, (), (plain, slot), self.location))

    def load(self, like: Value, slot: Slot) -> Value:
        plain = Value("V" if like.file in "VQ" else "R")
        self.add(Op(Pseudo.RELOAD, (plain,), (slot,), self.location))
        return (
            to_qfloat(self, plain, like.qfloat)
            if like.qfloat
            else from_plain_register(self, plain, like.file)
        )

    def remake(self, value: Value) -> Value:
        recipe = self.recipes[value]
        args = tuple(self.remake(each) if isinstance(each, Value) else each for each in recipe.args)
        return self.add(Op(recipe.code, (value.twin(),), args, recipe.location, recipe.access))[0]

    def demote_carried(self, nodes: list[Node]) -> None:
        """Keep in memory the carried values that a loop has no room for."""
        for loop in [node for node in nodes if isinstance(node, Loop)]:
            limit = self.limits.of(loop.origin)[self.file]
            own, demand = self.measure(loop)
            carried = [each for each in loop.carried if each.param.file == self.file]
            if loop.scheduled and own + len(self.free(loop)) > len(REGISTERS[self.file]):
                loop.scheduled = False
            if not loop.scheduled and demand > limit:
                for each in carried[max(limit - _HEADROOM[self.file], 0) :]:
                    self.demote(nodes, loop, each)
            self.demote_carried(loop.body)

    def demote(self, around: list[Node], loop: Loop, carried: Carried) -> None:
        slot = Slot()
        self.location = loop.location
        self.spilled[loop.location] += 1
        if isinstance(carried.init, Value):
            self.store_at(around, _after_maker(around, carried.init, around.index(loop)), carried.init, slot)
        self.hold_in(slot, loop, carried)
        self.reload_before_use(around, around.index(loop) + 1, carried.result, slot)

    def hold_in(self, slot: Slot, loop: Loop, carried: Carried) -> None:
        """An inner loop that alone touches the value uses the same slot."""
        loop.carried.remove(carried)
        for inner in (node for node in loop.body if isinstance(node, Loop) and not node.scheduled):
            for each in inner.carried:
                if each.init is carried.param and each.result is carried.next:
                    uses = count_uses(loop.body) + Counter(loop.exit_uses())
                    if (uses[carried.param], uses[each.result]) == (1, 0):
                        self.hold_in(slot, inner, each)
                        return
        reloaded = self.reload_before_use(loop.body, 0, carried.param, slot)
        assert isinstance(carried.next, Value)
        made = _after_maker(loop.body, carried.next, len(loop.body))
        self.store_at(loop.body, max(reloaded, made), carried.next, slot)

    def store_at(self, region: list[Node], position: int, value: Value, slot: Slot) -> None:
        self.nodes = []
        self.store(value, slot)
        region[position:position] = self.nodes

    def reload_before_use(self, region: list[Node], start: int, value: Value, slot: Slot) -> int:
        """Define the value before its first reader from `start` on, and return that reader's position."""
        position = next((at for at in range(start, len(region)) if value in uses_of(region[at])), len(region))
        self.nodes = []
        self.load(value, slot)
        operations(self.nodes)[-1].results = (value,)
        region[position:position] = self.nodes
        return position + len(self.nodes)

    def evict(self, scope: _Scope, value: Value) -> bool:
        """Free its register, and say whether that took a store."""
        name = scope.resident.pop(value)
        if value in self.recipes or value in self.slots:
            return False
        self.slots[value] = Slot()
        scope.stored.append(value)
        self.store(name, self.slots[value])
        return True

    def make_room(self, scope: _Scope, wanted: int, kept: Collection[Value], limit: int) -> None:
        def distance(value: Value) -> tuple[bool, int]:
            return value in self.recipes and value not in self.recent, scope.uses[value][0]

        while len(scope.resident) + wanted > limit:
            candidates = [
                value for value in scope.resident if value not in kept and value not in scope.pinned
            ]
            if not candidates:
                return
            # Outside innermost loops, reloading a scalar costs next to nothing.
            is_costly = self.file in "VQ" or (scope.loop is not None and scope.loop.is_innermost)
            if self.evict(scope, max(candidates, key=distance)) and is_costly:
                self.spilled[self.location if scope.loop is None else scope.loop.location] += 1

    def fetch(self, scope: _Scope, values: Collection[Value]) -> None:
        for value in values:
            if value not in scope.resident:
                is_constant = value in self.recipes
                temporaries = (
                    len(self.mine(self.recipes[value].uses())) if is_constant else 1 + bool(value.qfloat)
                )
                self.make_room(scope, max(temporaries, 1), values, scope.limit)
                scope.resident[value] = (
                    self.remake(value) if is_constant else self.load(value, self.slots[value])
                )

    def release(self, scope: _Scope, values: Iterable[Value], index: int) -> None:
        for value in values:
            uses = scope.uses[value]
            if uses and uses[0] == index:
                uses.popleft()
            if not uses and value not in scope.pinned:
                scope.resident.pop(value, None)

    def region(self, nodes: list[Node], loop: Loop | None, scope: _Scope) -> None:
        outer, self.nodes = self.nodes, []
        reads = [self.reads(node) for node in nodes]
        leaving = self.mine(loop.exit_uses()) if loop else []
        for index, values in enumerate([*reads, leaving]):
            for value in values:
                scope.uses[value].append(index)
        self.release(scope, list(scope.resident), -1)
        for index, node in enumerate(nodes):
            self.location = node.location
            self.recent = {value for values in reads[index : index + 4] for value in values}
            made = self.mine(results_of(node))
            if isinstance(node, Loop):
                self.loop(scope, node, index)
            else:
                self.op(scope, node, index, reads[index])
            self.nodes.append(node)
            scope.resident.update((value, value) for value in made)
            self.release(scope, made, -1)
        if loop is not None:
            self.fetch(scope, leaving)
            loop.again = loop.again and scope.resident.get(loop.again, loop.again)
            for each in loop.carried:
                each.next = _renamed(each.next, scope)
        for value in scope.stored:
            del self.slots[value]
        nodes[:], self.nodes = self.nodes, outer

    def op(self, scope: _Scope, op: Op, index: int, reads: list[Value]) -> None:
        self.fetch(scope, reads)
        op.args = tuple(
            scope.resident.get(each, each) if isinstance(each, Value) else each for each in op.args
        )
        self.release(scope, reads, index)
        for value in list(scope.resident) if op.code in CALLS else ():
            self.evict(scope, value)
        self.make_room(scope, len(self.mine(op.results)), (), scope.limit)

    def loop(self, scope: _Scope, loop: Loop, index: int) -> None:
        free, entering = self.free(loop), self.mine(loop.entry_uses())
        kept, spare = self.kept_inside(scope, loop)
        through = {*kept, *self.needed_soonest_after(scope, loop, index, kept)[:spare]}
        # What does not stay is evicted first, and is stored even if only the body still reads it.
        leaving = [value for value in scope.resident if value not in through and value not in entering]
        parked = sum(self.evict(scope, value) for value in leaving)
        if self.file == "V" and parked > _FEW_PARKED and self.measure(loop)[0] < _NEVER:
            self.spilled[loop.location] += parked
        self.fetch(scope, dict.fromkeys([*kept, *entering]))
        _rename_entry(loop, scope)
        for value in entering:
            if value not in through and (value in free or scope.uses[value][-1] > index):
                self.evict(scope, value)
        pinned = {value: name for value, name in scope.resident.items() if value in through}
        params = {each: each for each in self.mine(each.param for each in loop.carried)}
        limit = _NEVER if loop.scheduled else self.limit(loop.origin, loop.body)
        self.region(loop.body, loop, _Scope({**pinned, **params}, limit, pinned, loop=loop))
        self.release(scope, self.mine([*entering, *free]), index)

    def kept_inside(self, scope: _Scope, loop: Loop) -> tuple[dict[Value, None], int]:
        """The outer values that hold a register throughout the loop, and how many registers that leaves."""
        own, demand = self.measure(loop)
        limit = min(self.limit(each.origin, [each, *each.body]) for each in loops([loop]))
        everything = dict.fromkeys([*scope.pinned, *self.free(loop)])
        if loop.scheduled or own + len(everything) <= limit:
            return everything, max(limit - own - len(everything), 0)
        weights = self.weights(loop)
        wanted = sorted(everything, key=lambda each: (each not in scope.pinned, -weights[each]))
        kept = dict.fromkeys([*scope.pinned, *wanted[: max(limit - demand, 0)]])
        return kept, max(limit - demand - len(kept), 0)

    def needed_soonest_after(
        self, scope: _Scope, loop: Loop, index: int, kept: Collection[Value]
    ) -> list[Value]:
        """The values in registers that only the code after the loop reads. Constants come last."""
        others = (value for value in scope.resident if value not in kept and value not in self.free(loop))
        return sorted(
            (value for value in others if scope.uses[value][-1] > index),
            key=lambda value: (value in self.recipes, next(at for at in scope.uses[value] if at > index)),
        )

    def weights(self, loop: Loop) -> Counter[Value]:
        """How often each value is read, counting an inner loop as many."""
        weights: Counter[Value] = Counter()
        for node in loop.body:
            if isinstance(node, Op):
                weights.update(node.uses())
            else:
                weights.update({value: 8 * count for value, count in self.weights(node).items()})
        return weights


def _is_kernel(node: Node) -> bool:
    """Or the loop over its strips, which starts with it."""
    return isinstance(node, Loop) and (node.scheduled or any(map(_is_kernel, node.body[:1])))


def _after_maker(region: list[Node], value: Value, otherwise: int) -> int:
    return next((at + 1 for at, node in enumerate(region) if value in results_of(node)), otherwise)


def _rename_entry(loop: Loop, scope: _Scope) -> None:
    loop.trips = loop.trips.substitute(scope.resident)
    loop.condition = loop.condition and _renamed(loop.condition, scope)
    for each in loop.carried:
        each.init = each.init and _renamed(each.init, scope)


def _renamed(operand: Value | Linear, scope: _Scope) -> Value:
    (value,) = values_in([operand])
    return scope.resident.get(value, value)
