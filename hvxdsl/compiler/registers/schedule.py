"""List scheduling of straight-line code, which moves nothing earlier than the registers allow."""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import BARRIERS, Node, Op, layout, operations
from hvxdsl.compiler.ir.registers import REGISTERS, Limits
from hvxdsl.compiler.packets.dependences import block_edges
from hvxdsl.compiler.packets.fusion import Units, fuse
from hvxdsl.compiler.packets.resources import Contents, combine
from hvxdsl.compiler.registers.coalesce import Webs
from hvxdsl.isa import Form

# Longer code is scheduled in pieces, which keeps the time linear and loses a few packets at each seam.
_LONGEST_BLOCK = 400
# The scalars that must be in r0 to r7 are also counted as a file of their own.
_LOW, _LOW_LIMIT = "low", 7
_SPARE_FOR_PAIRS = 5
# Nothing reads a prefetch's result, but the loads after it wait this many packets for DDR.
_FETCH_URGENCY = 200


def restricted_values(nodes: list[Node]) -> list[Value]:
    forms = ((op, op.code) for op in operations(nodes) if isinstance(op.code, Form))
    return [op.value(position) for op, form in forms for position in layout(form).restricted]


def schedule_sequentially(nodes: list[Node]) -> None:
    for cycle, op in enumerate(operations(nodes)):
        op.cycle, op.fused = cycle, None


def schedule_blocks(nodes: list[Node], webs: Webs, limits: Limits, arch: int) -> None:
    """Give every operation a cycle, and sort each region by it."""
    _Scheduler(nodes, webs, limits, arch).region(nodes, None)


class _Scheduler:
    def __init__(self, nodes: list[Node], webs: Webs, limits: Limits, arch: int) -> None:
        self.webs, self.limits, self.arch = webs, limits, arch
        self.liveness = webs.liveness
        self.low = set(restricted_values(nodes))
        self.pressure = {file: self.liveness.pressure_in(file) for file in REGISTERS}
        self.pressure[_LOW] = self.liveness.pressure(self.low.__contains__)

    def banks(self, value: Value) -> tuple[str, ...]:
        return (value.file, _LOW) if value in self.low else (value.file,)

    def region(self, nodes: list[Node], origin: object) -> None:
        ordered: list[Node] = []
        cycle = 0
        for is_plain, run in groupby(nodes, lambda node: isinstance(node, Op) and node.code not in BARRIERS):
            members = list(run)
            ops = operations(members) if is_plain else []
            pieces = -(-len(ops) // _LONGEST_BLOCK)
            for piece in range(pieces):
                block = ops[piece * len(ops) // pieces : (piece + 1) * len(ops) // pieces]
                for packet in self.block(block, self.limits_in(block, origin)):
                    cycle += 1
                    for op in packet:
                        op.cycle = cycle
                    ordered += packet
            for node in () if is_plain else members:
                if isinstance(node, Op):
                    node.cycle = cycle = cycle + 1
                elif not node.scheduled:
                    self.region(node.body, node.origin)
                ordered.append(node)
        nodes[:] = ordered

    def limits_in(self, ops: list[Op], origin: object) -> dict[str, int]:
        """Filling every register would leave the allocator no two that are adjacent."""
        limits = {**self.limits.of(origin), _LOW: _LOW_LIMIT}
        # A load that is fused takes a register that is not counted here.
        limits["V"] -= 1
        webs = (self.webs.of.get(value) for op in ops for value in op.results)
        for file in {web.timeline.owners[0].file for web in webs if web and web.partner}:
            limits[file] = min(limits[file], len(REGISTERS[file]) - _SPARE_FOR_PAIRS)
        return limits

    def block(self, ops: list[Op], limits: Mapping[str, int]) -> list[list[Op]]:
        liveness, webs = self.liveness, self.webs.of
        first, last = liveness.positions[ops[0]], liveness.positions[ops[-1]] + 1
        loaded = {op.results[0] for op in ops if op.access is not None and op.results}
        edges = block_edges(ops, lambda value: webs.get(value, value))
        entering = {bank: pressure[first] for bank, pressure in self.pressure.items()}
        # Fusing reorders the code, which may then need more registers than the spiller left.
        for unfused in (
            {value for value in loaded if value in webs},
            {value for op in ops for value in op.results},
        ):
            units = fuse(
                ops,
                edges,
                self.arch,
                unfused=unfused,
                escapes=lambda value: liveness.ends[value] > last,
                use_cur=True,
            )
            registers = _Registers(
                self, [[ops[index] for index in unit] for unit in units.members], entering, limits, last
            )
            allowed = {
                bank: max(limits[bank], *pressure[first : last + 1])
                for bank, pressure in self.pressure.items()
            }
            if all(max(counts) <= allowed[bank] for bank, counts in registers.after.items()):
                break
        for index, op in enumerate(ops):
            op.fused = units.forms.get(index)
        packets = _pack(units, registers, self.arch)
        return [
            [ops[index] for index in sorted(i for unit in packet for i in units.members[unit])]
            for packet in packets
        ]


class _Registers:
    """The pressure that there would be if the units still waiting ran in their given order."""

    def __init__(
        self,
        scheduler: _Scheduler,
        units: list[list[Op]],
        entering: dict[str, int],
        limits: Mapping[str, int],
        last: int,
    ) -> None:
        self.banks, self.limits = scheduler.banks, limits
        ends = scheduler.liveness.ends
        self.readers: dict[Value, list[int]] = defaultdict(
            list
        )  # Of the values that die here; the waiting ones.
        self.reads: list[list[Value]] = []
        self.made: list[list[Value]] = []
        for index, unit in enumerate(units):
            made = [value for op in unit for value in op.results]
            read = dict.fromkeys(value for op in unit for value in op.uses() if value not in made)
            self.reads.append([value for value in read if ends[value] <= last])
            for value in self.reads[-1]:
                self.readers[value].append(index)
            self.made.append(made)
        self.made = [
            [value for value in made if value in self.readers or ends[value] > last] for made in self.made
        ]
        self.after: dict[str, list[int]] = {bank: [] for bank in entering}
        self.now = dict(entering)
        live = dict(entering)
        for index in range(len(units)):
            for bank, change in self.change(index, index).items():
                live[bank] += change
            for bank, count in live.items():
                self.after[bank].append(count)

    def change(self, unit: int, done: int) -> dict[str, int]:
        """What running a unit does to the pressure, if the waiting units before `done` have run."""
        change: dict[str, int] = defaultdict(int)
        for value in self.made[unit]:
            for bank in self.banks(value):
                change[bank] += 1
        for value in self.reads[unit]:
            readers = self.readers[value]
            is_last = readers[-1] == unit and (len(readers) == 1 or readers[-2] < done)
            for bank in self.banks(value) if is_last else ():
                change[bank] -= 1
        return change

    def allows(self, unit: int, front: int) -> bool:
        """Whether the unit may run before those from `front` on."""
        for bank, change in self.change(unit, 0).items():
            if change > 0 and max(self.now[bank], *self.after[bank][front:unit]) + change > self.limits[bank]:
                return False
        return True

    def run(self, unit: int, front: int) -> None:
        for bank, change in self.change(unit, 0).items():
            self.now[bank] += change
        spans = [(value, front, 1) for value in self.made[unit]]
        for value in self.reads[unit]:
            readers = self.readers[value]
            was_last = readers[-1] == unit
            readers.remove(unit)
            if was_last:
                spans.append((value, readers[-1] if readers else front, -1))
        for value, start, change in spans:
            for bank in self.banks(value) if start < unit else ():
                after = self.after[bank]
                after[start:unit] = [count + change for count in after[start:unit]]


def _pack(units: Units, registers: _Registers, arch: int) -> list[list[int]]:
    count = len(units.members)
    followers: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    waits, heights, earliest = [0] * count, [0] * count, [0] * count
    for edge in units.edges:
        followers[edge.source].append((edge.target, edge.latency))
        waits[edge.target] += 1
    for unit in reversed(range(count)):
        heights[unit] = max((heights[each] + latency for each, latency in followers[unit]), default=0)
        heights[unit] += _FETCH_URGENCY * (units.contents[unit][0][0] == "Y5_l2fetch")
    ready = sorted((-heights[unit], unit) for unit in range(count) if not waits[unit])
    done = [False] * (count + 1)
    packets: list[list[int]] = []
    front = time = 0
    while ready:
        packet: list[int] = []
        contents: Contents = ()
        refused: set[int] = set()
        at = 0
        while at < len(ready) and len(contents) < 4:
            unit = ready[at][1]
            is_due = earliest[unit] <= time and (unit == front or unit not in refused)
            joined = combine(contents, units.contents[unit], arch) if is_due else None
            if joined is None or (unit != front and not registers.allows(unit, front)):
                refused.add(unit)
                at += 1
                continue
            del ready[at]
            contents = joined
            packet.append(unit)
            registers.run(unit, front)
            done[unit] = True
            while done[front]:
                front += 1
            for follower, latency in followers[unit]:
                earliest[follower] = max(earliest[follower], time + latency)
                waits[follower] -= 1
                if not waits[follower]:
                    insort(ready, (-heights[follower], follower))
            at = 0
        # The hardware interlocks, so a cycle with nothing to do needs no packet.
        packets += [packet] if packet else []
        time += 1
    return packets
