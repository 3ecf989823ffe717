"""Turns the instructions of a source packet into words, by the steps that llvm-mc takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from hvxdsl.asm import pairing
from hvxdsl.asm.decode import MAX_WORDS, new_value
from hvxdsl.asm.hazards import Hazard, hazards
from hvxdsl.asm.rules import (
    PacketError,
    check_registers,
    company_conflict,
    condition,
    is_plain,
    new_register,
    writes,
)
from hvxdsl.asm.shuffle import SLOT_COUNT, Conflict, Needs, duplex_needs, needs_of, shuffle
from hvxdsl.isa import Form, Instruction, table
from hvxdsl.isa.form import MULTIPLY0, MULTIPLY1, PERMUTE, SHIFT
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_ENDLOOP, PARSE_LAST, PARSE_MORE

NO_LOOP = (False, False)
_MASK_SHIFTS = {"R": 0, "V": 32, "Q": 64, "P": 68}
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


class Member:
    """What takes one word of a packet, besides an extender: an instruction, a compound or a duplex."""

    __slots__ = ("extended", "instruction", "low", "needs", "source")

    def __init__(
        self,
        instruction: Instruction,
        extended: bool,
        needs: Needs,
        source: Instruction | None,
        low: Instruction | None = None,
    ) -> None:
        self.instruction = instruction  # Of a duplex, the high half.
        self.extended = extended
        self.needs = needs
        self.source = source  # What the user wrote. None for padding.
        self.low = low

    def __str__(self) -> str:
        return str(self.instruction) if self.low is None else f"{self.instruction}; {self.low}"


@cache
def _profile(form: Form, arch: int) -> tuple[Needs, bool, list[tuple[int, int, int]]]:
    """The form's needs, whether it is plain, and for each result (its index, its width, its mask's shift)."""
    if form.is_duplex_half:
        raise PacketError(None, f"{form.name} is half of a duplex: give the full instruction")
    results = [
        (index, operand.width, _MASK_SHIFTS[operand.file])
        for index, operand in enumerate(form.operands)
        if operand.written and operand.file in _MASK_SHIFTS
    ]
    return needs_of(form, arch), is_plain(form), results


@cache
def _nop() -> Member:
    form = table().forms["A2_nop"]
    return Member(Instruction(form, ()), False, needs_of(form, 73), None)


def _word_count(members: Sequence[Member]) -> int:
    count = len(members)
    for member in members:
        count += member.extended
    return count


def _minimum_words(loops: tuple[bool, bool]) -> int:
    """A loop's end is marked in a word that is not the last."""
    return 3 if loops[1] else 2 if loops[0] else 0


def _explain(conflict: Conflict, members: Sequence[Member]) -> PacketError:
    culprits = [members[index] for index in conflict.members]
    if conflict.reason == "pipes":
        uses = [f"`{each}` needs {_PIPE_NAMES[each.needs.pipes]}" for each in culprits]
        message = f"too few HVX pipes: {', and '.join(uses)}"
    elif conflict.reason == "slots":
        uses = []
        for each, mask in zip(culprits, conflict.slots, strict=True):
            numbers = [str(slot) for slot in range(SLOT_COUNT) if mask >> slot & 1]
            uses.append(
                f"`{each}` needs slot {' or '.join(numbers)}" if numbers else f"`{each}` has none left"
            )
        message = f"too few slots: {', '.join(uses)}"
    else:
        message = f"{conflict.reason}, but this one has {', '.join(f'`{each}`' for each in culprits)}"
    return PacketError(culprits[-1].source, message, "Move one of them to another packet.")


class Packet:
    """A legal packet, in the order of its words. Raises PacketError if the instructions make none."""

    __slots__ = ("arch", "hazards", "keeps_memory_order", "loops", "members")

    def __init__(
        self,
        instructions: Sequence[Instruction],
        arch: int,
        loops: tuple[bool, bool] = NO_LOOP,
        keeps_memory_order: bool = False,
    ) -> None:
        self.arch, self.loops, self.keeps_memory_order = arch, loops, keeps_memory_order
        self.hazards: list[Hazard] = []
        members = self.members = []  # type: list[Member]
        plain = True
        written = halves = jumps = 0
        for instruction in instructions:
            form = instruction.form
            needs, form_is_plain, results = _profile(form, arch)
            members.append(Member(instruction, instruction.needs_extender, needs, instruction))
            plain &= form_is_plain
            halves += form.name in pairing.DUPLEX_FORMS
            jumps += form.name in pairing.COMPOUND_JUMPS
            for index, width, shift in results:
                mask = (1 << width) - 1 << shift + (instruction.values[index] & -width)  # type: ignore[operator]
                plain &= not written & mask
                written |= mask
        if not plain:
            self._check_company()
            check_registers(instructions, loops, arch)
            self.hazards += hazards(instructions)
        if len(members) > 1 or loops != NO_LOOP:
            self._arrange(halves > 1, jumps > 0)
            if not plain:
                self._check_company()

    def _check_company(self) -> None:
        instructions = [(member.source, member.instruction.form) for member in self.members]
        instructions += [(member.source, member.low.form) for member in self.members if member.low]
        forms = [form for _, form in instructions]
        if conflict := company_conflict(forms, _word_count(self.members), any(self.loops)):
            culprit = instructions[conflict[0]][0]
            raise PacketError(culprit, f"`{culprit}` {conflict[1]}")

    def _shuffled(self, members: list[Member]) -> list[Member] | None:
        order = shuffle(tuple([member.needs for member in members]), self.keeps_memory_order)
        return None if isinstance(order, Conflict) else [members[index] for index in order]

    def _arrange(self, may_have_duplex: bool, may_have_compound: bool) -> None:
        # Each shuffle starts from the order that the last one left, so their number matters.
        source = self.members
        members = self._with_compounds() if may_have_compound else self._shuffled(source) or source
        members = self._shuffled(members) or members
        if may_have_duplex:
            members = self._with_duplex(members)
        words = _word_count(members)
        members = members + [_nop()] * (_minimum_words(self.loops) - words)
        if words > MAX_WORDS or len(members) + any(member.low for member in members) > SLOT_COUNT:
            extenders = words - len(members)
            message = f"a packet holds at most four words and four instructions, but this has {len(source)}"
            message += f" and {extenders} extender{'s' * (extenders > 1)}" * (extenders > 0)
            raise PacketError(source[-1].source, message, "Move one of them to another packet.")
        order = shuffle(tuple([member.needs for member in members]), self.keeps_memory_order)
        if isinstance(order, Conflict):
            raise _explain(order, members)
        self.members = [members[index] for index in order]

    def _with_compounds(self) -> list[Member]:
        unshuffled = fallback = self.members
        shuffled = self._shuffled(unshuffled)
        result, was_valid = shuffled or unshuffled, shuffled is not None
        while (joined := self._join_one(unshuffled)) is not None:
            unshuffled, shuffled = joined, self._shuffled(joined)
            if shuffled is not None:
                result = fallback = shuffled
                was_valid = True
            else:
                result = fallback if was_valid else joined
        return result

    def _join_one(self, members: list[Member]) -> list[Member] | None:
        for jump in members:
            if jump.instruction.form.name not in pairing.COMPOUND_JUMPS:
                continue
            for partner in members:
                both = None if partner.extended else pairing.compound(partner.instruction, jump.instruction)
                if both is not None:
                    joined = Member(both, jump.extended, needs_of(both.form, self.arch), jump.source)
                    return [joined if each is jump else each for each in members if each is not partner]
        return None

    def _duplex_candidates(
        self, members: list[Member]
    ) -> list[tuple[Member, Instruction, Member, Instruction]]:
        """Each (member, half) that can be high with one that can be low, nearest pairs first."""
        halves = []
        position = 0
        for member in members:
            position += 1 + member.extended
            is_candidate = member.instruction.form.name in pairing.DUPLEX_FORMS
            if is_candidate and (half := pairing.duplex_half(member.instruction, member.extended)):
                halves.append((position, member, half))
        found = []
        for index, (start, first, first_half) in enumerate(halves):
            for end, second, second_half in halves[index + 1 :]:
                may_swap = not (self.keeps_memory_order or (first.needs.stores and second.needs.stores))
                if pairing.can_pair(first_half, second_half, may_swap):
                    found.append((end - start, (first, first_half, second, second_half)))
                elif may_swap and pairing.can_pair(second_half, first_half, may_swap):
                    found.append((end - start, (second, second_half, first, first_half)))
        return [candidate for _, candidate in sorted(found, key=lambda entry: entry[0])]

    def _with_duplex(self, members: list[Member]) -> list[Member]:
        candidates = self._duplex_candidates(members)
        for high, high_half, low, low_half in reversed(candidates):
            needs = duplex_needs(high.needs.is_branch or low.needs.is_branch)
            duplex = Member(high_half, high.extended, needs, high.source, low_half)
            paired = self._shuffled([duplex if each is high else each for each in members if each is not low])
            if paired is None:
                continue
            for member, half in ((high, high_half), (low, low_half)):
                if reason := pairing.miscoded_half(member.instruction, half):
                    hint = (
                        "Write the constant with one #." if half.extended else "Give it a packet of its own."
                    )
                    raise PacketError(member.source, f"`{member.instruction}` cannot go here: {reason}", hint)
            if high.needs.is_branch:
                text = f"`{high.instruction}` lands in slot 1 of a duplex, which the manual forbids"
                self.hazards.append((high.instruction, text))
            return paired
        return (candidates and self._shuffled(members)) or members

    @property
    def size(self) -> int:
        return 4 * _word_count(self.members)

    def symbolic_operands(self) -> Iterator[tuple[int, Member, int]]:
        """For each value that is not yet known: the index of its word, its member, and its operand's index."""
        position = -1
        for member in self.members:
            position += 1 + member.extended
            for index, value in enumerate(member.instruction.values):
                if not isinstance(value, int):
                    yield position, member, index

    def copy(self) -> Packet:
        twin = Packet((), self.arch, NO_LOOP, self.keeps_memory_order)
        twin.loops = self.loops
        twin.members = [
            Member(each.instruction, each.extended, each.needs, each.source, each.low)
            for each in self.members
        ]
        return twin

    def extend(self, member: Member) -> bool:
        """Give a branch an extender, if there is room. The order stays."""
        if _word_count(self.members) == MAX_WORDS:
            return False
        member.instruction, member.extended = member.instruction.with_extender(), True
        return True

    def pad(self, words: int) -> None:
        """Take up to so many nops, as the last packet before an alignment does."""
        members = self.members
        for _ in range(min(words, MAX_WORDS - _word_count(members))):
            longer = [*members, _nop()]
            slots = len(longer) + any(member.low for member in longer)
            if slots > SLOT_COUNT or members[0].instruction.form.is_solo or self._shuffled(longer) is None:
                break
            members = longer
        self.members = self._shuffled(members) or members

    def _new_field(self, position: int) -> int:
        consumer = self.members[position].instruction
        file, number = register = new_register(consumer)
        wanted = condition(consumer)
        distance = 0
        for member in reversed(self.members[:position]):
            producer = member.instruction
            distance += file == "R" or producer.form.hvx_class is not None
            found = condition(producer)
            if register not in writes(producer) or (found and wanted and found[1] != wanted[1]):
                continue
            halves = [odd for odd in (1, 0) if new_value(producer, odd, file) == number]
            if found not in (None, wanted) or not halves:
                raise PacketError(
                    consumer, f"llvm-mc would take the new value of `{consumer}` from `{producer}`"
                )
            return distance * 2 + halves[0]
        raise PacketError(consumer, f"the producer of the new value of `{consumer}` lands after it")

    def words(self) -> list[int]:
        """The finished words, but that the fields of symbolic values are zero."""
        words: list[int] = []
        for position, member in enumerate(self.members):
            instruction = member.instruction
            if member.low is not None:
                words += pairing.duplex_words(instruction, member.low)
                continue
            words += instruction.words()
            index = instruction.form.new_operand
            if index is not None:
                words[-1] |= instruction.form.operands[index].scatter(self._new_field(position))
        last = len(words) - 1
        for index in range(last):
            words[index] |= PARSE_ENDLOOP if index < 2 and self.loops[index] else PARSE_MORE
        words[last] |= PARSE_LAST if self.members[-1].low is None else PARSE_DUPLEX
        return words


def fits(items: Sequence[tuple[Form, bool]], *, endloop: bool = False, arch: int = 73) -> bool:
    """Whether slots, pipes, words and company allow these (form, extended) in one packet, in this order.

    It does not count on a duplex or compound, and knows nothing of registers.
    """
    return _fits(tuple(items), endloop, arch)


@lru_cache(maxsize=1 << 17)
def _fits(items: tuple[tuple[Form, bool], ...], endloop: bool, arch: int) -> bool:
    forms = [form for form, _ in items]
    words = len(items) + sum(extended or form.always_extended for form, extended in items)
    if words > MAX_WORDS or company_conflict(forms, max(words, 2 * endloop), endloop):
        return False
    if sum(form.is_tmp or "VTMP" in form.implicit_writes for form in forms) > 1:
        return False
    # The shuffles that `Packet` makes. The nops that end a loop always fit.
    packet = tuple(needs_of(form, arch) for form in forms)
    for _ in range(3):
        order = shuffle(packet)
        if isinstance(order, Conflict):
            return False
        packet = tuple(packet[index] for index in order)
    return True
