"""Instructions for loads and stores, and the pointers that step through innermost loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Access, Argument, Carried, Loop, Node, Op, form_named
from hvxdsl.compiler.ir.registers import REGISTERS

_SCALAR_SUFFIX = {1: "b", 2: "h", 4: "i", 8: "d"}
_VECTOR_TESTS = {"": "", "Q": "_qpred", "P": "_pred"}
# Beyond this many pointers, a tensor that needs several gets one. Its accesses must then keep their order.
_MOST_POINTERS, _FEWEST_TOURED = 12, 4


def offset_range(size: int) -> range:
    """The offsets that an instruction can add to its base register, in bytes."""
    reach = 8 if size == VECTOR_BYTES else 1024
    return range(-reach * size, reach * size, size)


def _step_range(size: int) -> range:
    reach = 4 if size == VECTOR_BYTES else 8
    return range(-reach * size, reach * size, size)


def address_with(op: Op, base: Argument, offset: int | Value, stepped: Value | None = None) -> None:
    """Turn a LOAD or STORE into its instruction. With `stepped`, the offset is a post-increment."""
    access = op.access
    assert access is not None
    words = access.is_store * (2 if access.size == 8 else 1)
    data, tests = op.args[:words], op.args[words:]
    test = op.value(-1).file if tests else ""
    if access.size == VECTOR_BYTES:
        offset = offset // VECTOR_BYTES if isinstance(offset, int) else offset
        stem = f"V6_v{'S' if access.is_store else 'L'}32{'' if access.aligned else 'U'}b{_VECTOR_TESTS[test]}"
        name = stem + ("_ppu" if isinstance(offset, Value) else "_pi" if stepped else "_ai")
    else:
        unsigned = "" if access.is_store or access.signed or access.size >= 4 else "u"
        stem = f"S2_{'p' * len(tests)}storer" if access.is_store else f"L2_{'p' * len(tests)}loadr"
        name = f"{stem}{unsigned}{_SCALAR_SUFFIX[access.size]}{'t' * len(tests)}_"
        name += "pr" if isinstance(offset, Value) else "pi" if stepped else "io"
    op.code = form_named(name)
    op.args = (*tests, base, offset, *data)
    op.results += (stepped,) if stepped else ()


@dataclass(frozen=True)
class Streamed:
    """A load or store at `start + stride * counter`, where `start` does not change in the loop."""

    op: Op
    start: Linear
    stride: int
    counter: Value

    @property
    def access(self) -> Access:
        assert self.op.access is not None
        return self.op.access


# Accesses that the offsets of instructions can reach from one address, in the body's order.
_Cluster = list[Streamed]


def step_pointers(writer: MachineWriter, before: list[Node], loop: Loop, accesses: list[Streamed]) -> None:
    """Give each cluster of nearby accesses a pointer. If that takes too many, one visits several in turn.

    The writer is at the end of the loop's body, and the loop will follow `before`.
    """
    positions = {node: index for index, node in enumerate(loop.body)}
    accesses = sorted(accesses, key=lambda each: positions[each.op])
    tours = _tours(accesses)
    toured = {each.op for tour in tours for cluster in tour for each in cluster}
    groups = _groups([each for each in accesses if each.op not in toured])
    hops = [(Linear(group[0].stride), group[0].access.size) for group in groups]
    hops += [(hop, tour[0][0].access.size) for tour in tours for hop in _hops(tour)]
    long_hops = Counter(
        hop.constant for hop, size in hops if not hop.terms and hop.constant not in _step_range(size)
    )
    modifiers: dict[int, Value] = {}
    for hop, _ in long_hops.most_common(len(REGISTERS["M"])):
        # There are only two, so each loop sets its own.
        modifiers[hop], constant = Value("M"), Value("R")
        before.append(Op(form_named("A2_tfrsi"), (constant,), (hop,), loop.location))
        before.append(Op(form_named("A2_tfrrcr"), (modifiers[hop],), (constant,), loop.location))
    for group in groups:
        can_step = _increment(Linear(group[0].stride), group[0].access.size, modifiers) is not None
        for cluster in _clusters(group, can_step):
            _step_pointer(writer, loop, [cluster], modifiers)
    for tour in tours:
        _step_pointer(writer, loop, tour, modifiers)


def _groups(accesses: list[Streamed]) -> list[list[Streamed]]:
    """Those that keep a constant distance. Stores are apart, as they come stages after the loads."""
    groups: dict[Hashable, list[Streamed]] = defaultdict(list)
    for each in accesses:
        size = each.access.size
        origin = each.start - each.start.constant // size * size
        groups[origin, each.stride, size, each.access.is_store].append(each)
    return list(groups.values())


def _clusters(group: list[Streamed], can_step: bool) -> Iterator[_Cluster]:
    reach = offset_range(group[0].access.size)
    while group:
        # Within half the reach, any member can be the one that steps the pointer.
        limit = min(each.start.constant for each in group) + reach.stop - (0 if can_step else reach.start)
        yield [each for each in group if each.start.constant < limit]
        group = [each for each in group if each.start.constant >= limit]


def _pointers(accesses: list[Streamed]) -> int:
    return sum(1 for group in _groups(accesses) for _ in _clusters(group, can_step=True))


def _relays(family: list[Streamed]) -> list[list[_Cluster]]:
    """Tours in which a pointer moves on only when its cluster is done with."""
    ranks = {each.op: rank for rank, each in enumerate(family)}
    clusters = (cluster for group in _groups(family) for cluster in _clusters(group, can_step=True))
    tours: list[list[_Cluster]] = []
    for cluster in sorted(clusters, key=lambda each: ranks[each[0].op]):
        free = next((tour for tour in tours if ranks[tour[-1][-1].op] < ranks[cluster[0].op]), None)
        if free is None:
            tours.append([cluster])
        else:
            free.append(cluster)
    return tours


def _single_tour(family: list[Streamed]) -> list[_Cluster]:
    tour = [family[:1]]
    for each in family[1:]:
        if _pointers([*tour[-1], each]) == 1:
            tour[-1].append(each)
        else:
            tour.append([each])
    return tour


def _tours(accesses: list[Streamed]) -> list[list[_Cluster]]:
    """The clusters that share a pointer, in the order of its visits. None do unless registers run short."""
    if _pointers(accesses) <= _MOST_POINTERS:
        return []
    families: dict[Hashable, list[Streamed]] = defaultdict(list)
    for each in accesses:
        families[each.access.buffer, each.stride, each.access.size, each.access.is_store].append(each)
    crowded = [each for each in families.values() if _pointers(each) >= _FEWEST_TOURED]
    tours = [tour for family in crowded for tour in _relays(family)]
    return tours if len(tours) <= _MOST_POINTERS else [*map(_single_tour, crowded)]


def _hops(tour: list[_Cluster]) -> list[Linear]:
    """From the last access of each cluster to that of the next, which may be in the next iteration."""
    stops = [cluster[-1].start for cluster in tour]
    return [to - at for at, to in pairwise([*stops, stops[0] + tour[0][0].stride])]


def _increment(hop: Linear, size: int, modifiers: dict[int, Value]) -> int | Value | None:
    """The operand with which an access can itself move its pointer so far."""
    if hop.terms:
        return None
    return hop.constant if hop.constant in _step_range(size) else modifiers.get(hop.constant)


def _step_pointer(
    writer: MachineWriter, loop: Loop, tour: list[_Cluster], modifiers: dict[int, Value]
) -> None:
    size, hops = tour[0][0].access.size, _hops(tour)
    # A conditional access steps its pointer only when it happens.
    steps = [
        None if any(each.file == "P" for each in cluster[-1].op.uses()) else _increment(hop, size, modifiers)
        for cluster, hop in zip(tour, hops, strict=True)
    ]
    pointer = param = Value("R")
    origins = [cluster[-1].start for cluster in tour]
    if steps == [None]:
        offsets = [each.start.constant for each in tour[0]]
        origins[0] += max(min(offsets), max(offsets) - offset_range(size)[-1]) - offsets[-1]
    for cluster, origin, hop, step in zip(tour, origins, hops, steps, strict=True):
        following, last = Value("R"), cluster[-1].op
        for each in cluster:
            if step is not None and each.op is last:
                address_with(last, pointer, step, following)
            else:
                address_with(each.op, pointer, (each.start - origin).constant)
        if step is None:
            is_short = not hop.terms and form_named("A2_addi").operands[-1].holds(hop.constant)
            name, amount = ("A2_addi", hop.constant) if is_short else ("A2_add", writer.in_register(hop))
            at = len(loop.body) if cluster is tour[-1] else loop.body.index(last) + 1
            loop.body.insert(at, Op(form_named(name), (following,), (pointer, amount), last.location))
        pointer = following
    loop.carried.append(Carried(writer.in_register(origins[0]), param, pointer, Value("R")))
