"""Random legal packets whose instructions share registers and memory, as the assembler packs them."""

import re
import struct
from functools import cache
from random import Random

from hvxdsl.asm.packets.packet import Packet
from hvxdsl.asm.packets.rules import USR, new_register, writes
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction
from tests.sim.semantics import cases

# Forms that may give a predicate other than 0x00 or 0xff.
_MIXED_BITS = re.compile(r"Pd = (Rs|v|and|or|xor|not)|.*,Pe =|.*decbin|Cd")
_DUPLEX_SOURCES = (
    "A2_addi A2_tfr A2_tfrsi A2_sxth C2_cmpeqi L2_loadri_io L2_loadrub_io S2_storeri_io S2_storerb_io"
)


@cache
def _groups(vectors):
    """Forms by kind, so that the rare kinds turn up as often as the multiplies."""
    groups = {}
    for form in cases.qemu_forms():
        is_special = any(word in form.syntax for word in ("hist", "vgather", "vscatter", "_locked"))
        if not (is_special or form.is_duplex_half or form.is_solo or (form.is_hvx and not vectors)):
            key = (form.kind, form.new_operand is None, form.is_tmp, form.is_cur, "P" in form.syntax[:2])
            groups.setdefault(key, []).append(form)
    pairable = [form for form in cases.qemu_forms() if form.name in _DUPLEX_SOURCES.split()]
    return [*groups.values(), *[pairable] * 4]


def _entangled(rng, item, others):
    """The instruction with some operands changed to registers that the others use."""
    used = sorted(set().union(*map(cases.registers_of, others)))
    results = sorted(set().union(*map(writes, others)))
    fixed = cases.aimed_registers(item)
    values = list(item.values)
    for index, operand in enumerate(item.form.operands):
        is_new = f"{operand.name}.new" in item.form.syntax
        numbers = [
            n for file, n in (results if is_new else used) if file == operand.file and n in operand.choices
        ]
        if numbers and (operand.file, values[index]) not in fixed and (is_new or rng.random() < 0.6):
            values[index] = rng.choice(numbers)
    return Instruction(item.form, tuple(values), item.extended)


def _shrunk(rng, item):
    """With operands that a duplex half can hold."""
    values = [
        4 * rng.randrange(4) if operand.file is None else rng.randrange(4 if operand.file == "P" else 8)
        for operand in item.form.operands
    ]
    return Instruction(item.form, tuple(values))


def _trips_qemu(items):
    """See test_beyond_qemu.py."""
    temporary = {register for item in items if item.form.is_tmp for register in writes(item)}
    if any(new_register(item) in temporary for item in items if item.form.new_operand is not None):
        return True
    forwarders = [item for item in items if item.form.is_tmp or item.form.is_cur]
    if len(forwarders) > 1 or any(map(cases.copies_onto_itself, forwarders)):
        return True
    jumps_on_new = any(re.search(r"\.new\) jump", item.form.syntax) for item in items)
    return jumps_on_new and any(_MIXED_BITS.match(item.form.syntax) for item in items)


def _is_defined(items, loops):
    """No two writes of a register can both happen, and each address can be aimed on its own."""
    if _trips_qemu(items) or (loops[0] and any({("P", 3), USR} & set(writes(item)) for item in items)):
        return False
    written = [register for item in items for register in writes(item) if register[0] in "RVQ"]
    aimed = [register for item in items for register in cases.aimed_registers(item)]
    return len(set(written)) == len(written) and len(set(aimed)) == len(aimed)


def random_packet(rng, vectors):
    size, loops = rng.randrange(2, 5), (rng.random() < 0.15, rng.random() < 0.1)
    items, packet = [], None
    for _ in range(60):
        form = rng.choice(rng.choice(_groups(vectors)))
        item = cases.random_instruction(rng, form, sum(each.form.is_branch for each in items) % 2)
        if form.name in _DUPLEX_SOURCES.split():
            item = _shrunk(rng, item)
        longer = [*items, _entangled(rng, item, items)]
        try:
            candidate = Packet.of(longer, 73, loops)
            words = candidate.words()
        except HvxError:
            continue
        if _is_defined(longer, loops) and all(
            "nothing in its packet" in text for _, text in candidate.hazards
        ):
            items, packet = longer, words
            if len(items) == size:
                break
    return struct.pack(f"<{len(packet)}I", *packet)


def packet_cases(seed, count, states, vectors):
    rng = Random(seed)
    return [
        cases.make_case("packet", random_packet(rng, vectors), index, seed, states, vectors)
        for index in range(count)
    ]
