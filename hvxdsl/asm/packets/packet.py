"""Turns the instructions of a source packet into words, by the steps that llvm-mc takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache, lru_cache

from hvxdsl.asm.packets import pairing
from hvxdsl.asm.packets.decode import MAX_WORDS, new_value
from hvxdsl.asm.packets.hazards import Hazard, hazards, reordered_accesses, shared_results
from hvxdsl.asm.packets.member import (
    CHECK_ALL,
    CHECK_COMPANY,
    CHECK_HAZARDS,
    MAY_JOIN,
    NEW_PREDICATE,
    NEW_VALUE,
    ONE_BRANCH,
    ONE_HALF,
    SHARED_RESULT,
    SYMBOLIC,
    Member,
    register_mask,
)
from hvxdsl.asm.packets.rules import (
    PacketError,
    check_new_value,
    check_registers,
    company_conflict,
    condition,
    new_register,
)
from hvxdsl.asm.packets.shuffle import SLOT_COUNT, Conflict, duplex_needs, needs_of, shuffle
from hvxdsl.isa import Form, Instruction, table
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_ENDLOOP, PARSE_LAST, PARSE_MORE

NO_LOOP = (False, False)
_COUNTED, _COUNT_BITS = ONE_BRANCH | ONE_HALF, 0xF
_MOST_INSTRUCTIONS = 8  # Two compounds and a duplex would make four words of seven.
_MOVE_ONE = "Move one of them to another packet."


@cache
def _nop() -> Member:
    return Member.of(Instruction(table().forms["A2_nop"], ()), 73)


def _word_count(members: Sequence[Member]) -> int:
    count = len(members)
    for member in members:
        count += member.extender is not None
    return count


def _minimum_words(loops: tuple[bool, bool]) -> int:
    """A loop's end is marked in a word that is not the last."""
    return 3 if loops[1] else 2 if loops[0] else 0


class Packet:
    """A legal packet, in the order of its words. Raises PacketError if the instructions make none."""

    __slots__ = ("arch", "hazards", "keeps_memory_order", "loops", "members", "steps")

    def __init__(
        self,
        members: list[Member],
        arch: int,
        loops: tuple[bool, bool] = NO_LOOP,
        keeps_memory_order: bool = False,
    ) -> None:
        self.members, self.arch, self.loops = members, arch, loops
        self.keeps_memory_order = keeps_memory_order
        self.hazards: Sequence[Hazard] = ()
        if len(members) > _MOST_INSTRUCTIONS:
            raise PacketError(
                None, f"a packet holds at most four words, but this has {len(members)} instructions"
            )
        steps = counts = written = 0
        for member in members:
            steps |= member.steps
            counts += member.steps & _COUNTED
            if written & member.writes:
                steps |= CHECK_ALL | SHARED_RESULT
            written |= member.writes
        self.steps = steps
        has_loop = loops != NO_LOOP
        checks_company = steps & CHECK_COMPANY or (counts // ONE_BRANCH & _COUNT_BITS) + has_loop > 1
        if checks_company:
            self._check_company()
        if steps & (CHECK_ALL | CHECK_HAZARDS | NEW_PREDICATE | NEW_VALUE):
            self._check_registers(written)
        if len(members) > 1 or has_loop:
            self._arrange(counts // ONE_HALF > 1)
            if checks_company:
                self._check_company()
            if keeps_memory_order:
                self.hazards = [
                    *self.hazards,
                    *reordered_accesses(
                        [each.source for each in members], [each.source for each in self.members]
                    ),
                ]

    @classmethod
    def of(
        cls,
        instructions: Sequence[Instruction],
        arch: int,
        loops: tuple[bool, bool] = NO_LOOP,
        keeps_memory_order: bool = False,
    ) -> Packet:
        return cls(
            [Member.of(instruction, arch) for instruction in instructions], arch, loops, keeps_memory_order
        )

    def _check_registers(self, written: int) -> None:
        members = self.members
        is_doubtful = self.steps & CHECK_ALL or self.loops != NO_LOOP
        for member in members if self.steps & NEW_PREDICATE else ():
            if member.steps & NEW_PREDICATE and (predicate := condition(member.instruction)):
                is_doubtful |= not written & register_mask("P", predicate[0])
        if is_doubtful:
            check_registers([member.instruction for member in members], self.loops, self.arch)
        for member in members if self.steps & NEW_VALUE else ():
            if member.steps & NEW_VALUE:
                mask = register_mask(*new_register(member.instruction))
                check_new_value(
                    member.instruction, [each.instruction for each in members if each.writes & mask]
                )
        if self.steps & CHECK_HAZARDS:
            suspects = [index for index, member in enumerate(members) if member.steps & CHECK_HAZARDS]
            self.hazards = list(hazards([member.instruction for member in members], suspects))
        if self.steps & SHARED_RESULT:
            self.hazards = [*self.hazards, *shared_results([member.instruction for member in members])]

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

    def _arrange(self, may_have_duplex: bool) -> None:
        # Each shuffle starts from the order that the last one left, so their number matters.
        source, keeps_order = self.members, self.keeps_memory_order
        members = self._with_compounds() if self.steps & MAY_JOIN else source
        is_settled = not (may_have_duplex or self.loops != NO_LOOP)
        rounds = 1 + (members is source) + is_settled
        order = shuffle(tuple([member.needs for member in members]), keeps_order, rounds)
        if not isinstance(order, Conflict):
            members = [members[index] for index in order]
        if may_have_duplex:
            members = self._with_duplex(members)
        words = _word_count(members)
        if not is_settled:
            members = members + [_nop()] * (_minimum_words(self.loops) - words)
            order = shuffle(tuple([member.needs for member in members]), keeps_order)
        has_duplex = may_have_duplex and any(member.low for member in members)
        if words > MAX_WORDS or len(members) + has_duplex > SLOT_COUNT:
            extenders = words - len(members)
            message = f"a packet holds at most four words and four instructions, but this has {len(source)}"
            message += f" and {extenders} extender{'s' * (extenders > 1)}" * (extenders > 0)
            raise PacketError(source[-1].source, message, _MOVE_ONE)
        if isinstance(order, Conflict):
            reason = order.explain(members, [member.needs for member in members])
            raise PacketError(
                members[order.members[-1]].source, reason, "Move one of them to another packet."
            )
        self.members = members if is_settled else [members[index] for index in order]

    def _with_compounds(self) -> list[Member]:
        unshuffled = fallback = list(self.members)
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
            if not jump.steps & MAY_JOIN:
                continue
            for partner in members:
                is_candidate = (
                    partner.instruction.form.name in pairing.COMPOUND_PARTNERS and not partner.extended
                )
                both = pairing.compound(partner.instruction, jump.instruction) if is_candidate else None
                if both is not None:
                    joined = Member.of(both, self.arch)
                    joined.source = jump.source
                    return [joined if each is jump else each for each in members if each is not partner]
        return None

    def _duplex_candidates(
        self, members: list[Member]
    ) -> list[tuple[Member, Instruction, Member, Instruction]]:
        """Each (member, half) that can be high with one that can be low, nearest pairs first."""
        halves = []
        position = 0
        for member in members:
            position += 1 + (member.extender is not None)
            if member.steps & ONE_HALF and (half := pairing.duplex_half(member.instruction, member.extended)):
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
            duplex = high.copy()
            duplex.instruction, duplex.low = high_half, low_half
            duplex.needs = duplex_needs(high.needs.is_branch or low.needs.is_branch)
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
                self.hazards = [*self.hazards, (high.instruction, text)]
            duplex.word = pairing.duplex_word(high_half, low_half)
            return paired
        return (candidates and self._shuffled(members)) or members

    @property
    def size(self) -> int:
        return 4 * _word_count(self.members)

    def symbolic_operands(self) -> Iterator[tuple[int, Member, int]]:
        """For each value not yet known: the index of its word, its member, and its operand's index."""
        position = -1
        for member in self.members:
            position += 1 + member.extended
            for index, value in enumerate(member.instruction.values if member.steps & SYMBOLIC else ()):
                if not isinstance(value, int):
                    yield position, member, index

    def copy(self) -> Packet:
        twin = copy(self)
        twin.members = [member.copy() if member.steps & SYMBOLIC else member for member in self.members]
        return twin

    def extend(self, member: Member) -> bool:
        """Give a branch an extender, if there is room. The order stays."""
        if _word_count(self.members) == MAX_WORDS:
            return False
        member.instruction = member.instruction.with_extender()
        member.extender, member.word = member.instruction.words()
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
        file, number = new_register(consumer)
        wanted = condition(consumer)
        distance = 0
        for member in reversed(self.members[:position]):
            producer = member.instruction
            distance += file == "R" or producer.form.hvx_class is not None
            if not member.writes & register_mask(file, number):
                continue
            found = condition(producer)
            if found and wanted and found[1] != wanted[1]:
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
        for member in self.members:
            if member.extender is not None:
                words.append(member.extender | PARSE_MORE)
            words.append(member.word | PARSE_MORE)
            if member.steps & NEW_VALUE:
                form = member.instruction.form
                field = self._new_field(self.members.index(member))
                words[-1] |= form.operands[form.new_operand or 0].scatter(field)
        for index in (0, 1) if self.loops != NO_LOOP else ():
            words[index] ^= (PARSE_MORE ^ PARSE_ENDLOOP) * self.loops[index]
        words[-1] ^= PARSE_MORE ^ (PARSE_LAST if self.members[-1].low is None else PARSE_DUPLEX)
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
    return not isinstance(shuffle(tuple(needs_of(form, arch) for form in forms), False, 3), Conflict)
