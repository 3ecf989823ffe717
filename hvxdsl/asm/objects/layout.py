"""Gives every fragment its address: extends far branches, sizes gaps and lets packets absorb them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hvxdsl.asm.diagnostics import Diagnostics, LimitError
from hvxdsl.asm.objects.expression import Evaluator, Symbol, Term
from hvxdsl.asm.objects.section import (
    Alignment,
    Computed,
    Fragment,
    PendingPacket,
    Section,
    check_section_size,
    pack_words,
)
from hvxdsl.errors import HvxError
from hvxdsl.isa import Operand, Symbolic

MAX_LAYOUT_PASSES = 1000
_FARTHEST_BRANCH_BITS = 22


def extends_unasked(operand: Operand) -> bool:
    """Whether a target that only the linker knows gets an extender. A plain jump or call needs none."""
    return operand.pc_relative and operand.extendable and len(operand.positions) < _FARTHEST_BRANCH_BITS


def local_address(evaluator: Evaluator, term: Term, section: Section) -> int | None:
    """Where a term points, if that is in `section` and no other object can redefine it."""
    if (
        term.plus is None
        or term.minus
        or term.variant not in (None, "PCREL")
        or term.plus.binding not in (None, "LOCAL")
    ):
        return None
    base = evaluator.definition(term.plus)
    if base.plus is None or base.plus.section is not section:
        return None
    return base.plus.address + base.constant + term.constant


def _place(section: Section, fragments: list[Fragment]) -> None:
    address = 0
    for fragment in fragments:
        fragment.address = address
        address += len(fragment.data)
        tail = fragment.tail
        if isinstance(tail, PendingPacket):
            fragment.tail_size = tail.packet.size
        elif isinstance(tail, Alignment):
            gap = -address % tail.boundary
            fragment.tail_size = 0 if 0 < tail.limit < gap else gap
        elif isinstance(tail, Computed):
            fragment.tail_size = len(tail.content)
        address += fragment.tail_size
    section.size = address


def _extend_far_branch(evaluator: Evaluator, section: Section, address: int, tail: PendingPacket) -> bool:
    for _, member, index in tail.packet.symbolic_operands():
        operand, value = member.instruction.form.operands[index], member.instruction.values[index]
        assert isinstance(value, Symbolic)
        if member.extended or not (operand.pc_relative and operand.extendable and value.extends):
            continue
        target = local_address(evaluator, evaluator.term(value), section)
        if target is None:
            is_far = extends_unasked(operand)
        else:
            is_far = not operand.minimum <= target - address < -operand.minimum
        if is_far and tail.packet.extend(member):
            return True
    return False


def _revise(evaluator: Evaluator, section: Section, fragment: Fragment) -> bool:
    """Bring a fragment's tail up to date with the addresses, and say whether its size changed."""
    tail = fragment.tail
    if isinstance(tail, PendingPacket):
        return _extend_far_branch(evaluator, section, fragment.address + len(fragment.data), tail)
    if isinstance(tail, Computed):
        tail.content = tail.render(evaluator.constant(tail.value))
        check_section_size(section.name, section.size - fragment.tail_size + len(tail.content))
        section.size += len(tail.content) - fragment.tail_size
        return len(tail.content) != fragment.tail_size
    return False


def _absorb_gaps(fragments: list[Fragment], first_label: int | None) -> None:
    """llvm-mc pads a packet only if no label in any section lies after 0 and at or before its end."""
    for fragment in fragments:
        tail = fragment.tail
        if isinstance(tail, Alignment) and tail.last_packet is not None and fragment.tail_size >= 4:
            holder, packet = tail.last_packet
            if first_label is None or first_label > holder.address + len(holder.data):
                start = len(holder.data) - packet.size
                packet.pad(-(-fragment.tail_size // 4))
                holder.data[start:] = pack_words(packet.words())
            tail.last_packet = None


def lay_out(sections: Sequence[Section], symbols: Iterable[Symbol], diagnostics: Diagnostics) -> None:
    fragments = {section: section.fragments for section in sections}
    waiting = {
        fragment: section
        for section in sections
        for fragment in fragments[section]
        if isinstance(fragment.tail, PendingPacket | Computed)
    }
    for _ in range(MAX_LAYOUT_PASSES):
        for section in sections:
            _place(section, fragments[section])
        evaluator = Evaluator()
        changed = None
        for fragment, section in list(waiting.items()):
            assert fragment.tail is not None
            try:
                changed = fragment.tail if _revise(evaluator, section, fragment) else changed
            except HvxError as error:
                diagnostics.error(fragment.tail.where, error)
                del waiting[fragment]
        if changed is None:
            break
    else:
        assert changed is not None
        diagnostics.error(changed.where, LimitError(f"sizes still change after {MAX_LAYOUT_PASSES} passes"))
    addresses = (symbol.address for symbol in symbols if symbol.section is not None)
    first_label = min(filter(None, addresses), default=None)
    for section in sections:
        _absorb_gaps(fragments[section], first_label)
        _place(section, fragments[section])
        try:
            check_section_size(section.name, section.size)
        except LimitError as error:
            diagnostics.error(None, error)
