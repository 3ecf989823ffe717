"""The hot tier: LLVM compiles a set of nodes into one host function, with operands and cycles as constants.

Registers are SSA values from one join of control flow to the next, and scalars also round an inner loop.
Writes go to the state as well, so an exit has nothing to save, and the region can be entered at any join.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hvxdsl.sim.engine import runtime, state
from hvxdsl.sim.engine.emitter import Binding, Emitter
from hvxdsl.sim.engine.graph import Edge, Node
from hvxdsl.sim.host.linker import ENTRY, linker
from hvxdsl.sim.semantics import REGISTER_TYPES, Type, Value
from hvxdsl.sim.semantics.values import BOOL, S64, U8, U32, U64, select
from hvxdsl.sim.timing.chip import Chip
from hvxdsl.sim.timing.pipeline import Advance, predict, predictor_of, queue_cycles
from hvxdsl.sim.timing.records import TIME_SHIFT

# A stop's code, the branch taken and the node's link share one word on the way out.
_TAKEN_SHIFT, _LINK_SHIFT = 16, 32
_PARAMETERS = "ptr noalias %state, ptr noalias %memory, ptr %links, ptr %tables, i32 %way"


@dataclass(frozen=True)
class RegionOptions:
    strict_alignment: bool
    count_edges: bool
    chip: Chip
    # Whether anyone can ask which bytes are unwritten. Nobody can in a static program.
    marks_writes: bool = True
    # Whether every buffer fills its pages, now and from now on, so that a mapped page is check enough.
    whole_pages: bool = False


@dataclass(frozen=True)
class Region:
    address: int
    entries: list[Node]
    # Node and edge numbers differ from run to run. The code finds them here, so that it can be cached.
    links: list[int]


@dataclass
class _Join:
    """A node that control reaches in several ways, and the scalars that a loop back to it carries in SSA."""

    node: Node
    name: str
    # The slots whose values at the join are read, and those that a way round to it again writes.
    read: dict[int, Type] = field(default_factory=dict)
    carried: dict[int, Type] = field(default_factory=dict)
    # Slots that change in the state without a `put`.
    volatile: set[int] = field(default_factory=set)

    def variable(self, slot: int) -> str:
        return f"%{self.name}.{slot}"


@dataclass
class _Path:
    """What is known on the way from the last join: slots' values, and what is yet to be counted."""

    join: _Join
    values: dict[int, Value] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)
    # The line of each store to the state since the last branch, which a later one makes needless.
    stores: dict[int, int] = field(default_factory=dict)
    packets: int = 0
    # The clocks before `advance`, and the log's cursor before `logged` bytes, once they are loaded.
    clocks: tuple[Value, Value] | None = None
    advance: Advance = field(default_factory=Advance)
    cursor: str | None = None
    logged: int = 0

    def fork(self, keeps_stores: bool) -> _Path:
        stores = self.stores if keeps_stores else {}
        return replace(self, values=dict(self.values), written=set(self.written), stores=stores)


class _RegionEmitter(Emitter):
    def __init__(self, nodes: Sequence[Node], options: RegionOptions) -> None:
        super().__init__(options.strict_alignment)
        self.marks_writes, self.whole_pages = options.marks_writes, options.whole_pages
        self._options = options
        self._numbers = {node: number for number, node in enumerate(nodes)}
        self.links = [node.index for node in nodes]
        self.entries = [node for node in nodes if self._is_join(node)]
        self._joins = {node: _Join(node, f"n{self._numbers[node]}") for node in self.entries}
        self._exits: list[tuple[str, int, str]] = []
        self._work: list[tuple[str, Node, _Path]] = []
        self._path = _Path(self._joins[self.entries[0]])
        self._node = nodes[0]
        self._arguments: dict[Binding, int] = {}
        self._constants: dict[str, int] = {}
        self._branches: list[tuple[Value, Value | None, int]] = []

    def _is_join(self, node: Node) -> bool:
        source = node.sources[0] if len(node.sources) == 1 else None
        return source is None or source not in self._numbers or source.address >= node.address

    def constant(self, operand: str) -> int:
        return self._constants[operand]

    def argument(self, binding: Binding) -> Value:
        return self.ir.constant(U32, self._arguments[binding])

    def get(self, binding: Binding) -> Value:
        slot, values = self._arguments[binding], self._path.values
        if slot == state.ALL_ONES:
            return self.ir.constant(U8, 0xFF)
        if slot not in values:
            join, type_ = self._path.join, REGISTER_TYPES[binding.file]
            join.read[slot] = type_
            values[slot] = self.fetch(join.variable(slot), type_, type_.size)
        return values[slot]

    def put(self, binding: Binding, value: Value) -> None:
        slot = self._arguments[binding]
        self._path.values[slot] = value
        if slot < state.PACKET_LOCAL:
            if slot in self._path.stores:
                self.ir.lines[self._path.stores[slot]] = ""
            self.set_field(slot, value)
            self._path.stores[slot] = len(self.ir.lines) - 1
            self._path.written.add(slot)

    def reload(self, *slots: int) -> None:
        for slot in slots:
            self._path.values.pop(slot, None)
            self._path.join.volatile.add(slot)

    def _exit_from_here(self, outcome: int, address: str) -> None:
        self._exits.append((self.block, outcome | self._numbers[self._node] << _LINK_SHIFT, address))

    def stop_unless(self, condition: Value, code: int, address: Value) -> None:
        onward = self.ir.fresh()
        self._exit_from_here(code, address.ref)
        self.branch_likely(condition, onward, "exit")
        self.start(onward)

    def _loaded_clocks(self, path: _Path) -> tuple[Value, Value]:
        path.clocks = path.clocks or (self.field(state.FRONT, S64), self.field(state.BACK, S64))
        return path.clocks

    def _later(self, path: _Path, front_term: int, back_term: int) -> Value:
        front, back = self._loaded_clocks(path)
        # The vector unit is never further behind than the queue allows, so often its term cannot win.
        if back_term + (queue_cycles(self._options.chip) << TIME_SHIFT) <= front_term:
            return front + front_term
        return back + back_term if front_term < 0 else (front + front_term).maximum(back + back_term)

    def _advanced_clocks(self, path: _Path) -> tuple[Value, Value]:
        path.clocks = self._later(path, *path.advance[:2]), self._later(path, *path.advance[2:])
        path.advance = Advance()
        return path.clocks

    def stamp(self) -> Value:
        return self._later(self._path, *self._path.advance[:2])

    def log_room(self, size: int) -> str:
        path = self._path
        if path.cursor is None:
            path.cursor = "%" + self.ir.fresh()
            self.line(f"{path.cursor} = load ptr, ptr {self.pointer('%state', state.CURSOR)}")
        path.logged += size
        return self.pointer(path.cursor, path.logged - size)

    def _commit(self, path: _Path) -> None:
        """Bring the clocks and the cursor in the state up to date."""
        for offset, clock in zip((state.FRONT, state.BACK), self._advanced_clocks(path), strict=True):
            self.set_field(offset, clock)
        if path.cursor is not None:
            end = self.pointer(path.cursor, path.logged)
            self.line(f"store ptr {end}, ptr {self.pointer('%state', state.CURSOR)}")

    def has_branched(self) -> Value:
        result = self.ir.constant(BOOL, 0)
        for _, when, _ in self._branches:
            result |= 1 if when is None else when
        return result

    def branch(self, target: Value, when: Value | None = None) -> None:
        when = None if when is None else self.settled(when)
        self._branches.append((self.settled(target.view(U32)), when, self._arguments[Binding("branch")]))

    def emit(self, name: str) -> str:
        self._work = [(f"{join.name}.again", node, _Path(join)) for node, join in self._joins.items()][::-1]
        while self._work:
            label, self._node, self._path = self._work.pop()
            self.start(label)
            self._emit_packet()
        body, self.ir.lines = self.ir.lines, []
        self._emit_entry()
        self.ir.lines += body
        self._emit_exit()
        return self.function(f"define internal i32 {name}({_PARAMETERS})")

    def _emit_entry(self) -> None:
        # The tally is the packets less their limit, so that it is negative until the limit is reached.
        self.line("%tally = alloca i64")
        self.deposit("%tally", self.field(state.PACKETS, U64) - self.field(state.PACKET_LIMIT, U64), 8)
        joins = list(self._joins.values())
        for join in joins:
            for slot, type_ in {**join.read, **join.carried}.items():
                is_variable = slot in join.carried and slot not in join.volatile
                place = f"alloca {type_.ir}" if is_variable else f"getelementptr i8, ptr %state, i64 {slot}"
                self.line(f"{join.variable(slot)} = {place}")
        cases = " ".join(f"i32 {way}, label %{join.name}" for way, join in enumerate(joins))
        # The first entry is most often a function's own, and is spared the jump through a table.
        weights = ", ".join(f"i32 {weight}" for weight in [0, 4 * len(joins), *[1] * (len(joins) - 1)])
        self.line(
            f'switch i32 %way, label %{joins[0].name} [{cases}], !prof !{{!"branch_weights", {weights}}}'
        )
        for join in joins:
            self.start(join.name)
            for slot in sorted(join.carried.keys() & join.read.keys() - join.volatile):
                self.deposit(join.variable(slot), self.field(slot, join.read[slot]))
            self.line(f"br label %{join.name}.again")

    def _emit_packet(self) -> None:
        plan = self._node.plan
        assert plan is not None
        self._branches = []
        for handler, arguments in plan.steps:
            self._arguments = dict(zip(handler.bindings, arguments, strict=True))
            self._constants = handler.constants
            self.run(handler.action)
        self._path.packets += 1
        for target, when, taken in self._branches:
            if when is None:
                self._emit_outcome(taken, target)
                return
            yes, no = self.ir.fresh(), self.ir.fresh()
            self.line(f"br {when}, label %{yes}, label %{no}")
            self.start(yes)
            self._emit_outcome(taken, target)
            self.start(no)
        self._emit_outcome(0, None)

    def _emit_outcome(self, taken: int, target: Value | None) -> None:
        edges = [edge for edge in self._node.edges if edge.taken == taken and edge.target in self._numbers]
        if target is not None and target.ref.startswith("%"):
            labels, unknown = [self.ir.fresh() for _ in edges], self.ir.fresh()
            cases = " ".join(
                f"{target.like(edge.target.address)}, label %{label}"
                for edge, label in zip(edges, labels, strict=True)
            )
            self.line(f"switch {target}, label %{unknown} [{cases}]")
            for edge, label in zip(edges, labels, strict=True):
                self.start(label)
                self._follow(edge)
            self.start(unknown)
        elif edges:
            self._follow(edges[0])
            return
        self._leave(self._path.packets, taken, "0" if target is None else target.ref)

    def _leave(self, packets: int, taken: int, target: str) -> None:
        """Have the dispatcher follow the edge."""
        self._add("%tally", packets)
        self._commit(replace(self._path))
        self._exit_from_here(taken << _TAKEN_SHIFT, target)
        self.line("br label %exit")

    def _add(self, counter: str, amount: int | Value) -> Value:
        total = self.fetch(counter, U64, 8) + amount
        self.deposit(counter, total, 8)
        return total

    def _cross(self, edge: Edge, path: _Path) -> None:
        """Move the clocks, as the dispatcher does."""
        counts = {"count": self.ir.constant(S64, 1)}
        before = Value.maximum(*self._advanced_clocks(path)) if self._options.count_edges else None
        if edge.cost.as_hinted is not None:
            front, back = self._advanced_clocks(path)
            counter = state.PREDICTORS + predictor_of(edge.source.address)
            is_wrong, learnt = predict(self.field(counter, U8), self.ir.constant(BOOL, edge.cost.as_hinted))
            self.set_field(counter, learnt)
            penalty = front.like(self._options.chip.misprediction << TIME_SHIFT)
            path.clocks, counts["mispredictions"] = (
                (front + select(is_wrong, penalty, 0), back),
                is_wrong.to(S64),
            )
        path.advance = path.advance.then(edge.cost.advance)
        if before is not None:
            counts["cycles"] = Value.maximum(*self._advanced_clocks(path)) - before >> TIME_SHIFT
            index = self.fetch(self.pointer("%links", 4 * len(self.links)), U32, 4)
            self.links.append(edge.index)
            row = self.pointer(
                "%tables", index * ctypes.sizeof(runtime.EdgeRow) + runtime.Tables.edges.offset
            )
            for name, amount in counts.items():
                self._add(self.pointer(row, getattr(runtime.EdgeRow, name).offset), amount)

    def _follow(self, edge: Edge) -> None:
        path, node = self._path.fork(keeps_stores=not self._branches), edge.target
        label = f"n{self._numbers[node]}"
        if node in self._joins:
            tally = self._add("%tally", path.packets)
            if node.address <= edge.source.address:
                # Every loop has an edge that goes no further forward, so looking here bounds the run.
                onward, pause = self.ir.fresh(), self.ir.fresh()
                self.branch_likely(tally.signed < 0, onward, pause)
                self.start(pause)
                self._leave(0, edge.taken, str(node.address))
                self.start(onward)
        self._cross(edge, path)
        if node in self._joins:
            self._commit(path)
        else:
            self._work.append((label, node, path))
        if node is path.join.node:
            label += ".again"
            for slot in sorted(path.written & path.values.keys()):
                if slot < state.FIRST_VECTOR:
                    path.join.carried[slot] = path.values[slot].type
                    self.deposit(path.join.variable(slot), path.values[slot])
        self.line(f"br label %{label}")

    def _emit_exit(self) -> None:
        self.start("exit")
        if not self._exits:
            self.line("unreachable")
            return
        outcome = self.ir.emit(U64, "phi i64 " + ", ".join(f"[{o}, %{block}]" for block, o, _ in self._exits))
        address = self.ir.emit(U32, "phi i32 " + ", ".join(f"[{a}, %{block}]" for block, _, a in self._exits))
        self.set_field(state.TARGET, address)
        self.set_field(state.FAULT_ADDRESS, address)
        self.set_field(state.TAKEN, outcome.to(U32) >> _TAKEN_SHIFT)
        self.set_field(state.NODE, self.fetch(self.pointer("%links", outcome >> _LINK_SHIFT << 2), U32, 4))
        tally = self.fetch("%tally", U64, 8)
        self.set_field(state.PACKETS, self.field(state.PACKET_LIMIT, U64) + tally)
        self._emit_chain(outcome.to(U32) & (1 << _TAKEN_SHIFT) - 1)

    def _emit_chain(self, code: Value) -> None:
        """Jump straight to the next region. The host predicts this jump better than the dispatcher's one."""
        with self.only_if(code.eq(0)):
            self.line("%next = call ptr @hvx.chain(ptr %state, ptr %tables)")
            self.branch_likely(self.ir.emit(BOOL, "icmp ne ptr %next, null"), "chain", "dispatch")
            self.start("chain")
            self.line(f"%region = load ptr, ptr {self.pointer('%next', runtime.NodeRow.region.offset)}")
            self.line(f"%its.links = load ptr, ptr {self.pointer('%next', runtime.NodeRow.links.offset)}")
            way = self.fetch(self.pointer("%next", runtime.NodeRow.entry.offset), U32, 4)
            arguments = f"ptr %state, ptr %memory, ptr %its.links, ptr %tables, {way}"
            self.line(f"%code = musttail call i32 %region({arguments})")
            self.line("ret i32 %code")
            self.start("dispatch")
        self.line(f"ret {code}")


def compile_regions(groups: Sequence[Sequence[Node]], options: RegionOptions) -> list[Region]:
    """One function for each group, in one module whose entry point is the table of their addresses."""
    emitters = [_RegionEmitter(nodes, options) for nodes in groups]
    names = [f"@region.{number}" for number in range(len(groups))]
    functions = [emitter.emit(name) for emitter, name in zip(emitters, names, strict=True)]
    declarations = {name: text for emitter in emitters for name, text in emitter.ir.declarations.items()}
    table = f"{ENTRY} = constant [{len(names)} x ptr] [{', '.join(f'ptr {name}' for name in names)}]"
    text = "\n".join([runtime.DECLARATIONS, *declarations.values(), *functions, table])
    helpers = [helper for emitter in emitters for helper in emitter.ir.helpers.values()]
    addresses = (ctypes.c_uint64 * len(names)).from_address(linker().function(text, helpers))
    return [Region(addresses[n], emitter.entries, emitter.links) for n, emitter in enumerate(emitters)]
