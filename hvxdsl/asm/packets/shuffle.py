"""Gives each instruction of a packet a slot and a pipe, and so the order of their words.

The slot test is llvm-mc's heuristic and not a matching, as we must reach its verdicts and its order.
Thousands of forms have only a few dozen distinct `Needs`, so every answer is memoised.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from hvxdsl.isa import Form
from hvxdsl.isa.form import MULTIPLY0, MULTIPLY1, PERMUTE, SHIFT

SLOT0, SLOT1, SLOT3 = 1, 2, 8
SLOT_COUNT = 4
_BRANCH_SLOTS = ((8, 4), (8, 2), (8, 1), (4, 2), (4, 1), (2, 1))
_WHOLE_SLOT = 12  # Divisible by every number of slots.
_PIPE_NAMES: dict[tuple[int, ...], str] = {
    (PERMUTE,): "the permute pipe",
    (SHIFT,): "the shift pipe",
    (PERMUTE, SHIFT): "the permute or the shift pipe",
    (PERMUTE | SHIFT,): "the permute and the shift pipe",
    (MULTIPLY0, MULTIPLY1): "one of the two multipliers",
    (MULTIPLY0 | MULTIPLY1,): "both multipliers",
    (PERMUTE | SHIFT, MULTIPLY0 | MULTIPLY1): "both multipliers, or the permute and the shift pipe",
    (PERMUTE, SHIFT, MULTIPLY0, MULTIPLY1): "one of the four pipes",
    (PERMUTE | SHIFT | MULTIPLY0 | MULTIPLY1,): "all four pipes",
}


@dataclass(frozen=True, eq=False)
class Needs:
    """What the shuffle must know of an instruction. Equal needs are one object."""

    slots: int
    blocked_slots: int = 0
    pipes: tuple[int, ...] = ()
    loads: bool = False
    stores: bool = False
    access: str | None = None  # How its unit counts: "load", "store", "memop" or "jump".
    port: str | None = None  # What a packet has only one of, such as "vector load".
    needs_slot0: bool = False
    is_gather: bool = False
    is_branch: bool = False
    is_alu32: bool = False
    is_duplex: bool = False
    alu32_in_slot1: bool = False
    no_store_in_slot1: bool = False
    prefers_slot3: bool = False


@dataclass(frozen=True)
class Conflict:
    """Why instructions cannot share a packet. `members` index the culprits."""

    reason: str
    members: tuple[int, ...]
    slots: tuple[int, ...] = ()  # What remained open to each culprit, if slots ran out.

    def explain(self, names: Sequence[object], packet: Sequence[Needs]) -> str:
        """`names` are what the message calls the instructions."""
        if self.reason == "pipes":
            uses = [f"`{names[index]}` needs {_PIPE_NAMES[packet[index].pipes]}" for index in self.members]
            return f"too few HVX pipes: {', and '.join(uses)}"
        if self.reason == "slots":
            uses = [
                f"`{names[index]}` " + (f"needs {slot_names(mask)}" if mask else "has none left")
                for index, mask in zip(self.members, self.slots, strict=True)
            ]
            return f"too few slots: {', '.join(uses)}"
        return f"{self.reason}, but this one has {', '.join(f'`{names[index]}`' for index in self.members)}"


def slot_names(mask: int) -> str:
    return "slot " + " or ".join(str(slot) for slot in range(SLOT_COUNT) if mask >> slot & 1)


@cache
def _interned(**facts: Any) -> Needs:
    return Needs(**facts)


def _access(form: Form) -> tuple[str | None, str | None]:
    kind = form.kind
    if kind == "CVI_ZW":
        return "load", "z-buffer load"
    if kind.startswith("CVI_GATHER") or kind in ("CVI_VM_LD", "CVI_VM_TMP_LD", "CVI_VM_VP_LDU"):
        return "load", "vector load"
    if kind.startswith(("CVI_SCATTER", "CVI_VM")):
        return "store", "vector store"
    if kind == "V2LDST":
        return "load" if form.loads else "store", None
    return {"LD": "load", "ST": "store", "V4LDST": "memop", "NCJ": "jump"}.get(kind), None


@cache
def needs_of(form: Form, arch: int) -> Needs:
    slots, pipes = form.resources(arch)
    access, port = _access(form)
    return _interned(
        slots=slots,
        blocked_slots=form.blocked_slots,
        pipes=pipes,
        loads=form.loads,
        stores=form.stores,
        access=access,
        port=port,
        needs_slot0=slots == SLOT0 and not (form.kind == "V2LDST" and access == "store"),
        is_gather=form.kind.startswith("CVI_GATHER"),
        is_branch=form.is_branch,
        is_alu32=form.kind.startswith("ALU32"),
        alu32_in_slot1="alu32_in_slot1" in form.traits,
        no_store_in_slot1="no_store_in_slot1" in form.traits,
        prefers_slot3="prefers_slot3" in form.traits,
    )


def duplex_needs(is_branch: bool) -> Needs:
    return _interned(slots=SLOT0, is_duplex=True, is_branch=is_branch)


@cache
def _auction(slots: tuple[int, ...], closed: int) -> list[int] | None:
    """The instructions from most to least confined, if each finds a slot open in its turn."""
    order = sorted(range(len(slots)), key=lambda index: slots[index].bit_count())
    bids = [0] * SLOT_COUNT
    for index in order:
        wanted = slots[index] & ~closed
        if not wanted:
            return None
        for slot in range(SLOT_COUNT):
            if wanted >> slot & 1:
                bids[slot] += _WHOLE_SLOT // wanted.bit_count()
                closed |= (bids[slot] >= _WHOLE_SLOT) << slot
    return order


def _pipes_suffice(alternatives: list[tuple[int, ...]], taken: int = 0) -> bool:
    return not alternatives or any(
        not pipes & taken and _pipes_suffice(alternatives[1:], taken | pipes) for pipes in alternatives[0]
    )


def _pipe_conflict(packet: tuple[Needs, ...]) -> Conflict | None:
    users = [index for index, needs in enumerate(packet) if needs.pipes]
    if len(users) < 2 or _pipes_suffice([packet[index].pipes for index in users]):
        return None
    for bystander in list(users):
        if not _pipes_suffice([packet[index].pipes for index in users if index != bystander]):
            users.remove(bystander)
    return Conflict("pipes", tuple(users))


def _memory_conflict(packet: tuple[Needs, ...]) -> Conflict | None:
    def members(access: str) -> tuple[int, ...]:
        return tuple(index for index, needs in enumerate(packet) if needs.access == access)

    for port in ("vector load", "vector store", "z-buffer load"):
        users = tuple(index for index, needs in enumerate(packet) if needs.port == port)
        if len(users) > 1:
            return Conflict(f"a packet holds only one {port}", users)
    for access in ("load", "store"):
        users = tuple(index for index in members(access) if packet[index].needs_slot0)
        if len(users) > 1:
            return Conflict("slots", users, (SLOT0,) * len(users))
    if members("memop") and len(members("memop") + members("store")) > 1:
        return Conflict("a memory update tolerates no other store", members("memop") + members("store"))
    users = tuple(index for index, needs in enumerate(packet) if needs.access or needs.is_duplex)
    if len(users) > 1 and any(needs.is_duplex for needs in packet):
        return Conflict("a duplex tolerates no other memory access", users)
    return None


def _order_memory(packet: tuple[Needs, ...], slots: list[int], keep_order: bool) -> Conflict | None:
    """Narrow the slots so that stores, and under `:mem_noshuf` loads, happen in source order."""
    accesses = [needs.access for needs in packet if needs.access]
    loads = accesses.count("load") + accesses.count("memop")
    stores = accesses.count("store") + accesses.count("memop")
    stores_are_free = not any(needs.access == "store" and needs.needs_slot0 for needs in packet)
    cursor = SLOT1
    for index, needs in enumerate(packet):
        turns = 0
        if needs.loads and accesses == ["load"]:
            slots[index] &= slots[index] if needs.is_gather else SLOT0
        elif needs.loads and loads and keep_order:
            turns += 1
        if needs.stores and stores_are_free and stores:
            slot0_is_free = SLOT0 not in slots[:index] + slots[index + 1 :]
            if stores == 1 and (not loads or (slot0_is_free and not keep_order)):
                slots[index] &= SLOT0
            else:
                turns += 1
        for _ in range(turns):
            if not cursor:
                users = tuple(index for index, each in enumerate(packet) if each.loads or each.stores)
                return Conflict("only slots 0 and 1 reach memory", users)
            slots[index] &= cursor
            cursor >>= 1
    return None


def _pinned(slots: list[int], pins: dict[int, int], closed: int) -> list[int] | None:
    narrowed = [mask & pins.get(index, mask) for index, mask in enumerate(slots)]
    return narrowed if _auction(tuple(narrowed), closed) is not None else None


@cache
def _word_order(slots: tuple[int, ...], waiting: tuple[int, ...]) -> tuple[int, ...]:
    """Each slot from 3 down goes to the most confined of those that can use it."""
    rest = list(waiting)
    placed = []
    for slot in (8, 4, 2, 1):
        weights = {
            index: (7 - slots[index].bit_count()) * (slots[index] & -slots[index])
            if slots[index] & slot
            else 0
            for index in rest
        }
        if any(weights.values()):
            rest.sort(key=weights.__getitem__, reverse=True)
            placed.append(rest.pop(0))
    return (*placed, *rest)


@lru_cache(maxsize=1 << 17)
def shuffle(
    packet: tuple[Needs, ...], keep_memory_order: bool, rounds: int = 1
) -> tuple[int, ...] | Conflict:
    """The indices of the instructions in the order of their words, or why there is none.

    Each further round shuffles the result of the last, which matters only if two members reach memory.
    """
    order = _shuffle_once(packet, keep_memory_order)
    if (
        rounds == 1
        or isinstance(order, Conflict)
        or sum([needs.loads or needs.stores for needs in packet]) < 2
    ):
        return order
    later = shuffle(tuple([packet[index] for index in order]), keep_memory_order, rounds - 1)
    if isinstance(later, Conflict):
        return replace(later, members=tuple(order[index] for index in later.members))
    return tuple([order[index] for index in later])


def _shuffle_once(packet: tuple[Needs, ...], keep_memory_order: bool) -> tuple[int, ...] | Conflict:
    everyone = tuple(range(len(packet)))
    if len(packet) > SLOT_COUNT:
        return Conflict("a packet has only four slots", everyone)
    slots, branches, preferrers = [], [], []
    closed = accesses = alu32_in_slot1 = no_store_in_slot1 = 0
    for index, needs in enumerate(packet):
        slots.append(needs.slots)
        closed |= needs.blocked_slots
        accesses += needs.access is not None or needs.is_duplex
        alu32_in_slot1 |= needs.alu32_in_slot1
        no_store_in_slot1 |= needs.no_store_in_slot1
        if needs.is_branch:
            branches.append(index)
        if needs.prefers_slot3:
            preferrers.append(index)
    for index, needs in enumerate(packet) if alu32_in_slot1 or no_store_in_slot1 else ():
        if (alu32_in_slot1 and not needs.is_alu32) or (no_store_in_slot1 and needs.stores):
            slots[index] &= ~SLOT1
    open_slots = slots.copy()
    conflict = _memory_conflict(packet) if accesses > 1 else None
    if accesses and (conflict := conflict or _order_memory(packet, slots, keep_memory_order)):
        return conflict

    if len(branches) > 2:
        return Conflict("a packet holds at most two branches", tuple(branches))
    if len(branches) == 2:
        trials = (_pinned(slots, dict(zip(branches, pair, strict=True)), closed) for pair in _BRANCH_SLOTS)
        slots = next(filter(None, trials), [0] * len(packet))
    elif len(preferrers) == 1 and SLOT3 not in slots:
        slots = _pinned(slots, {preferrers[0]: SLOT3}, closed) or slots

    order = _auction(tuple(slots), closed)
    conflict = _pipe_conflict(packet)
    if conflict or order is None:
        return conflict or Conflict("slots", everyone, tuple(mask & ~closed for mask in open_slots))
    return _word_order(
        tuple(slots), tuple(sorted(order, key=[len(needs.pipes) for needs in packet].__getitem__))
    )
