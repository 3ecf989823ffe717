"""The control flow that a call took: its loops, and the registers alive at each packet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hvxdsl.asm import DecodedPacket
from hvxdsl.isa import Instruction

Register = tuple[str, int]
_LINK_REGISTER = 31


@dataclass
class FlowLoop:
    """`body` holds the addresses of all its packets, those of its inner loops too."""

    header: int
    body: set[int] = field(default_factory=set)
    repeats: int = 0
    inner: list[FlowLoop] = field(default_factory=list)

    @property
    def own(self) -> set[int]:
        return self.body.difference(*(loop.body for loop in self.inner))


def _is_call(instruction: Instruction) -> bool:
    return "call" in instruction.form.traits


def _is_return(instruction: Instruction) -> bool:
    form = instruction.form
    return "return" in form.traits or ("jumpr " in form.syntax and instruction.values[-1] == _LINK_REGISTER)


class Flow:
    """The packets that ran, each joined to those that followed it in the same function."""

    def __init__(
        self,
        packets: Mapping[int, DecodedPacket],
        executions: Mapping[int, int],
        edges: Mapping[tuple[int, int], int],
    ) -> None:
        self._packets = packets
        self._executions = executions
        self._edges: dict[tuple[int, int], int] = {}
        for (source, target), count in edges.items():
            packet = packets[source]
            leaves = any(_is_call(each) or _is_return(each) for each in packet.instructions)
            if not leaves or target == source + packet.size:
                self._edges[source, target] = count
        for address, packet in packets.items():
            if any(map(_is_call, packet.instructions)) and address + packet.size in packets:
                self._edges.setdefault((address, address + packet.size), 0)
        self._hardware_edges = set(self._hardware_back_edges())
        for edge in self._hardware_edges:
            # A hardware loop that never repeated is still a loop.
            self._edges.setdefault(edge, 0)
        self._successors: dict[int, list[int]] = defaultdict(list)
        self._predecessors: dict[int, list[int]] = defaultdict(list)
        for source, target in self._edges:
            self._successors[source].append(target)
            self._predecessors[target].append(source)

    def loops(self) -> list[FlowLoop]:
        """The outermost loops, in address order."""
        found: dict[int, FlowLoop] = {}
        for latch, header in self._retreating_edges():
            if (body := self._natural_body(latch, header)) is not None:
                loop = found.setdefault(header, FlowLoop(header))
                loop.body |= body
                loop.repeats += self._edges[latch, header]
        by_size = sorted(found.values(), key=lambda loop: len(loop.body))
        outermost: list[FlowLoop] = []
        for _, loop in sorted(found.items()):
            around = next((each for each in by_size if loop.body < each.body), None)
            (around.inner if around else outermost).append(loop)
        return outermost

    def live_registers(self) -> dict[int, frozenset[Register]]:
        """For each packet, the registers whose values it or a later one reads."""
        effects = {address: _reads_and_overwrites(packet) for address, packet in self._packets.items()}
        live: dict[int, frozenset[Register]] = dict.fromkeys(self._packets, frozenset())
        pending = dict.fromkeys(sorted(self._packets))
        while pending:
            address, _ = pending.popitem()
            reads, overwrites = effects[address]
            after = frozenset().union(*(live[successor] for successor in self._successors[address]))
            if (before := after - overwrites | reads) != live[address]:
                live[address] = before
                pending.update(dict.fromkeys(self._predecessors[address]))
        return live

    def _hardware_back_edges(self) -> Iterator[tuple[int, int]]:
        starts: dict[int, int] = {}
        for address, packet in sorted(self._packets.items()):
            for level, ends in enumerate((packet.endloop0, packet.endloop1)):
                if ends and starts.get(level) in self._packets and starts[level] <= address:
                    yield address, starts.pop(level)
            for instruction in packet.instructions:
                for level in (0, 1):
                    if f"SA{level}" in instruction.form.implicit_writes:
                        start = instruction.values[0]
                        assert isinstance(start, int)
                        starts[level] = start

    def _retreating_edges(self) -> Iterator[tuple[int, int]]:
        """The edges that close a cycle in a depth-first search, wherever the code was laid out."""
        visited: set[int] = set()
        for root in sorted(self._packets, key=lambda address: (bool(self._predecessors[address]), address)):
            path = {} if root in visited else {root: iter(self._successors[root])}
            visited.add(root)
            while path:
                address = next(reversed(path))
                successor = next(path[address], None)
                if successor is None:
                    del path[address]
                elif successor in path:
                    yield address, successor
                elif successor not in visited:
                    visited.add(successor)
                    path[successor] = iter(self._successors[successor])

    def _natural_body(self, latch: int, header: int) -> set[int] | None:
        """The packets between the header and the latch, or None if the latch can be reached without it."""
        body, pending = {header}, [latch]
        while pending:
            if (address := pending.pop()) not in body:
                if not self._predecessors[address]:
                    return None
                body.add(address)
                pending += self._predecessors[address]
        return body


def _reads_and_overwrites(packet: DecodedPacket) -> tuple[frozenset[Register], frozenset[Register]]:
    reads: set[Register] = set()
    overwrites: set[Register] = set()
    forwarded: set[Register] = set()
    for instruction in packet.instructions:
        form = instruction.form
        for operand, value in zip(form.operands, instruction.values, strict=True):
            if operand.file not in ("R", "V") or operand.is_new or not isinstance(value, int):
                continue
            # A reversed pair is named by its odd register.
            lowest = value - value % operand.width
            registers = {(operand.file, lowest + offset) for offset in range(operand.width)}
            is_temporary = form.is_tmp and operand.file == "V"
            if operand.read:
                reads |= registers
            if operand.written and operand.file == "V" and (form.is_tmp or form.is_cur):
                forwarded |= registers
            if operand.written and not is_temporary and not form.is_predicated:
                overwrites |= registers
    return frozenset(reads - forwarded), frozenset(overwrites)
