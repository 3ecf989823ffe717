"""Random instructions and packets, and random and edge states in which they do not fault."""

import re
import struct
import zlib
from functools import cache
from random import Random

import numpy as np

from hvxdsl.asm import decode_packet
from hvxdsl.asm.packets.rules import registers, writes
from hvxdsl.isa import VTMP, Instruction, table
from hvxdsl.sim.semantics import lookup
from tests.sim.semantics import rig
from tests.sim.semantics.rig import MEMORY, STAGE, WINDOW, WINDOW_BYTES, C, V, instruction

# The counters depend on the timing model, and the other numbers are reserved.
_CONTROLS = [*rig.CONTROLS.values(), 9]
_FRAME = {("R", 29), ("R", 30), ("R", 31)}
_TARGET = re.compile(r"(?:jump|call)rh?(?::n?t)? (\w+)")
_DUPLEX_CLASSES = {"SA1": 3, "SL1": 4, "SL2": 5, "SS1": 6, "SS2": 7}
_ADDRESS = re.compile(r"(?:mem\w*|dcfetch|dc\w+a|icinva|l2fetch|release|vgather|vscatter)\(([^,)]*)")
_FLOAT_LANES = re.compile(r"\.(sf|hf|bf|qf16|qf32)\b|vfmv")
# Status, the loop's pipeline count and the rounding mode. The others enable traps or prefetching.
_USR_FLAGS, _USR_MODES = 0x3F, 0xC0_0300

# QEMU stops at these, or gets them wrong. `trap0` is the rig's own way out.
NOT_BY_QEMU = {"J2_trap0", "J2_unpause", "Y4_trace", "Y6_diag", "Y6_diag0", "Y6_diag1"}
NOT_BY_QEMU |= {"V6_vS32b_srls_pi", "V6_vS32b_srls_ppu"}
NOT_BY_QEMU |= {f"V6_vrmpy{lanes}_rtt{acc}" for lanes in ("ub", "bub") for acc in ("", "_acc")}
NOT_BY_QEMU |= {"dep_A2_addsat", "dep_A2_subsat", "dep_S2_packhl"}
NOT_BY_QEMU |= {f"Y6_dm{name}" for name in ("start", "resume", "link", "poll", "wait", "pause")}
NOT_BY_QEMU |= {form.name for form in table().forms.values() if form.witness and lookup(form)}


def modelled_forms():
    return [form for form in table().forms.values() if lookup(form) and form.name != "A4_ext"]


def is_vector_float(form):
    return form.is_hvx and bool(_FLOAT_LANES.search(form.syntax))


def qemu_forms():
    """QEMU 10 has no HVX floating point."""
    return [form for form in modelled_forms() if not is_vector_float(form) and form.name not in NOT_BY_QEMU]


def _edges(bits):
    top = 1 << bits - 1
    return [0, 1, 2, top - 1, top, top + 1, 2 * top - 1, 2 * top - 2, top >> 1, 3 * top >> 1]


def _float(rng, exponent_bits, precision):
    largest, bias = (1 << exponent_bits) - 1, (1 << exponent_bits - 1) - 1
    near = [0, 0, 1, 24, largest, largest, largest - 1, bias, bias, bias, bias + 31, bias + 63, bias // 2]
    exponent = rng.choice(near) + rng.choice([0, 0, 0, 1, -1, rng.randrange(-precision, precision)])
    short = rng.getrandbits(4) << rng.randrange(precision - 3)
    fraction = rng.choice(
        [0, 0, 1, (1 << precision) - 1, short, rng.getrandbits(precision), rng.getrandbits(precision)]
    )
    return (rng.getrandbits(1) << exponent_bits | min(max(exponent, 0), largest)) << precision | fraction


def _lane(rng, bits, kind):
    if kind == "float":
        return _float(rng, *{32: (8, 23), 64: (11, 52)}[bits])
    if kind == "edge":
        return rng.choice(_edges(bits))
    if kind == "small":
        return rng.randrange(-70, 70) % (1 << bits)
    return (
        rng.choice([1, -1]) * (rng.getrandbits(bits) >> rng.randrange(bits) * (kind == "short")) % (1 << bits)
    )


@cache
def _pool(floats):
    """Double words with lanes of every width: random, short, small and extreme."""
    rng, words = Random(0), []
    for _ in range(8192):
        is_float = floats and rng.random() < 0.8
        bits = rng.choice([floats] if is_float else [8, 16, 16, 32, 32, 32, 64])
        kinds = ["float"] if is_float else rng.sample(["any", "any", "short", "edge", "edge", "small"], 2)
        words.append(sum(_lane(rng, bits, rng.choice(kinds)) << shift for shift in range(0, 64, bits)))
    return np.array(words, "<u8")


def random_states(seed, count, vectors, floats=0):
    generator = np.random.RandomState(seed)  # Its streams are frozen, so recorded results stay valid.
    pool = _pool(floats)
    choices = generator.randint(len(pool), size=(count, (rig.END if vectors else V) // 2), dtype=np.int32)
    # Some states repeat a few values, so that operands are equal or cancel.
    choices[2::5] = choices[2::5, :1] + choices[2::5] % 2 & len(pool) - 1
    states = pool[choices].view("<u4")
    states[:, C + 8] &= _USR_MODES | _USR_FLAGS
    states[np.arange(count) % 8 != 7, C + 8] &= _USR_MODES
    states[:, C + 16] = 0
    return states


def _immediate(rng, operand, extended):
    if extended:
        return operand.wrap(rng.choice([rng.getrandbits(32), rng.getrandbits(9), *_edges(32)]))
    last = operand.maximum - operand.maximum % operand.step
    return rng.choice(
        [operand.minimum, last, 0, *[rng.randrange(operand.minimum, last + 1, operand.step)] * 5]
    )


def _spot(rng, form):
    """An address in the window that suits the access."""
    alignment = (
        1
        if form.is_hvx and "gather" not in form.syntax
        else max(form.access_bytes, 8 * ("frame" in form.syntax), 1)
    )
    return WINDOW + rng.randrange(128, WINDOW_BYTES - 256, alignment)


def _registers(operand, value):
    return {(operand.file, value ^ part) for part in range(operand.width)} if operand.file else set()


def random_instruction(rng, form, exit_number=0):
    """Its written and address registers are apart from each other."""
    address = _ADDRESS.search(form.syntax)
    address = address[1] if address else ""
    is_absolute = re.fullmatch(r"(\w+=)?#\w", address) is not None
    extended = form.extendable is not None and (rng.random() < 0.3 or is_absolute)
    taken = set(_FRAME) if form.implicit_writes or "r29" in form.syntax else set()
    values = []
    for operand in form.operands:
        if operand.pc_relative:
            values.append(rig.exit_offset(exit_number))
        elif operand.file is None:
            is_address = f"#{operand.name}" in address and (
                is_absolute or "gp" in address or "<<" in address[:5]
            )
            if is_address and operand.extendable:
                values.append(
                    _spot(rng, form) if extended or form.always_extended else 8 * rng.randrange(512)
                )
            else:
                values.append(_immediate(rng, operand, extended and operand.extendable))
        else:
            choices = [number for number in operand.register_bits if operand.file != "V" or number != VTMP]
            if operand.is_reversible:
                choices = list(operand.choices)  # QEMU does not know reversed pairs.
            if operand.file == "C":
                choices = [n for n in choices if all(n + part in _CONTROLS for part in range(operand.width))]
            if (
                operand.written
                or operand.is_new
                or operand.name in address
                or form.is_branch
                or "frame" in form.syntax
            ):
                choices = [number for number in choices if not _registers(operand, number) & taken] or choices
                values.append(rng.choice(choices))
                taken |= _registers(operand, values[-1])
            else:
                # Sources often coincide with a destination.
                same = [
                    value
                    for value, other in zip(values, form.operands, strict=False)
                    if other.file == operand.file
                ]
                values.append(
                    rng.choice(
                        [value for value in same if value in choices and rng.random() < 0.15] or choices
                    )
                )
    return Instruction(form, tuple(values), extended)


def operand_values(item):
    return {operand.name: value for operand, value in zip(item.form.operands, item.values, strict=True)}


def registers_of(item):
    return set().union(*map(_registers, item.form.operands, item.values))


def aimed_registers(item):
    """Those that `_aim` sets or depends on."""
    syntax = item.form.syntax
    text = " ".join(_ADDRESS.findall(syntax) + _TARGET.findall(syntax))
    if "alloc" in syntax:
        return registers_of(item) | _FRAME
    named = [
        (operand, value)
        for operand, value in zip(item.form.operands, item.values, strict=True)
        if operand.file
    ]
    found = {(operand.file, value) for operand, value in named if operand.name in text}
    return found | ({("C", 11)} if "gp" in text else set())


def copies_onto_itself(item):
    """QEMU reads stale data for such a `.tmp` copy."""
    return (
        item.form.is_tmp
        and not set(writes(item)).isdisjoint(registers(item, written=False))
        and not item.form.loads
    )


def _packet(words):
    return struct.pack(f"<{len(words)}I", *(word | 0x4000 for word in words[:-1]), words[-1] | 0xC000)


def _free(rng, file, taken):
    return rng.choice([number for number in range(28) if (file, number) not in taken])


def companions(rng, item):
    """The instructions that must come before and after this one in its packet."""
    form, values, taken = item.form, operand_values(item), registers_of(item)
    before, after = [], []
    if guard := re.search(r"(P\w)\.new", form.syntax):
        before.append(instruction("C2_cmpgt", values[guard[1]], rng.randrange(32), rng.randrange(32)))
    if form.new_operand is not None:
        name = "V6_vaddb" if form.is_hvx else rng.choice(["A2_xor", "A2_and"])
        before.append(instruction(name, item.values[form.new_operand], rng.randrange(32), rng.randrange(32)))
    if ".cur" in form.syntax or (".tmp" in form.syntax):
        last = item.values[0 if form.operands[0].file == "V" else 1] + (
            form.operands[0].width - 1
        ) * rng.randrange(2)
        before.append(instruction("V6_vaddh", _free(rng, "V", taken), last, rng.randrange(32)))
    if "hist" in form.syntax:
        after.append(instruction("V6_vL32b_tmp_ai", rng.randrange(32), rng.randrange(28), 0))
    if "vgather" in form.syntax:
        after.append(instruction("V6_vS32b_new_ai", _free(rng, "R", taken), 0, VTMP))
    return before, after


def _words(item):
    """With any `.new` operand produced by the instruction just before."""
    *extender, word = item.words()
    if item.form.new_operand is not None:
        word |= item.form.operands[item.form.new_operand].scatter(2)
    return [*extender, word]


def _duplex(rng, item):
    taken = registers_of(item)
    spare = rng.choice([number for number in range(8) if ("R", number) not in taken])
    if item.needs_extender:
        high, low = item, instruction("SA1_inc", spare, rng.randrange(8))
    else:
        partner = (
            ("SA1_cmpeqi", spare, 0) if "p0.new" in item.form.syntax else ("SA1_inc", spare, rng.randrange(8))
        )
        high, low = instruction(*partner), item
    *extender, upper = high.words()
    kind = _DUPLEX_CLASSES[low.form.name[:3]]
    word = kind >> 1 << 29 | (kind & 1) << 13 | upper << 16 | low.words()[0]
    return struct.pack(f"<{len(extender) + 1}I", *(each | 0x4000 for each in extender), word)


def form_code(rng, form):
    """A packet with one instruction of the form, and whatever that needs."""
    item = random_instruction(rng, form)
    while copies_onto_itself(item):
        item = random_instruction(rng, form)
    if form.is_duplex_half:
        return _duplex(rng, item)
    before, after = companions(rng, item)
    code = _packet([word for each in (*before, item, *after) for word in _words(each)])
    if "_locked(Rs,Pd)" in form.syntax:
        taken = registers_of(item)
        reserved = rng.choice([item.values[0]] * 3 + [_free(rng, "R", taken)])
        spare = rng.choice(
            [n for n in range(0, 28, 2) if not {("R", n), ("R", n + 1)} & (taken | {("R", reserved)})]
        )
        load = "L2_loadw_locked" if form.access_bytes == 4 else "L4_loadd_locked"
        return instruction(load, spare, reserved).encode() + code
    return code


def packets(code, address):
    offset = 0
    while offset < len(code):
        packet = decode_packet(code, offset, address + offset)
        offset += packet.size
        yield packet


def _aim(rng, state, item, address, spot):
    """Set the registers that an instruction's address, or its branch's target, comes from."""
    form, values = item.form, operand_values(item) | {"r29": 29, "r31": 31}
    syntax = form.syntax
    target = address + rig.exit_offset(1)
    if register := _TARGET.search(syntax):
        state[values[register[1]]] = target
    if "alloc" in syntax:
        spot &= -8
        if "return" not in syntax:
            state[C + 17] = 0  # QEMU scrambles FP as well as LR, except in a return.
        state[values.get("Rx", 29) if syntax.startswith("alloc") else values.get("Rs", 30)] = spot
        state[(spot - STAGE) // 4 + 1] = target ^ int(state[C + 17])
    text = _ADDRESS.search(syntax)
    if text is None:
        return
    text, unit = text[1], 128 if form.is_hvx else 1
    if values.get("Os") == VTMP:
        spot &= -128  # QEMU does not align a gather's store.
    if "vgather" in syntax or "vscatter" in syntax:
        _aim_elements(rng, state, values, form)
    elif parts := re.fullmatch(r"(\w+)\+#(\w)", text):
        offset = values[parts[2]] * unit
        if parts[1] == "gp":
            state[C + 11] = WINDOW + 128 - (offset & -64) & 0xFFFF_FFFF
        else:
            state[values[parts[1]]] = spot - offset & 0xFFFF_FFFF
    elif parts := re.fullmatch(r"(\w+)\+(\w+)<<#(\w)", text):
        state[values[parts[1]]] = spot - (int(state[values[parts[2]]]) << values[parts[3]]) & 0xFFFF_FFFF
    elif parts := re.fullmatch(r"(\w+)<<#(\w)\+#\w", text):
        state[values[parts[1]]] = (8 * rng.randrange(-16, 16) & 0xFFFF_FFFF) >> values[parts[2]]
    elif "brev" in text:
        state[values["Rx"]] = spot & ~0xFFFF | int(f"{spot & 0xFFFF:016b}"[::-1], 2)
    elif "#" not in text or "++" in text:
        state[values[text.partition("+")[0]]] = spot
        if "circ" in text:
            length = rng.choice([rng.randrange(8), rng.randrange(256), rng.getrandbits(17)])
            step = rng.choice([rng.randrange(-8, 8), rng.randrange(-1024, 1024)]) & 0x7FF
            k = rng.choice([0, 0, 0, rng.randrange(16)])
            state[C + 6 + values["Mu"]] = step >> 7 << 28 | k << 24 | (step & 127) << 17 | length
            state[C + 12 + values["Mu"]] = (
                spot - rng.choice([0, length, rng.randrange(length + 1)]) & 0xFFFF_FFFF
            )


def _aim_elements(rng, state, values, form):
    """Offsets that often collide. They stay in the region, as QEMU does not drop those that leave it."""
    size = form.access_bytes
    state[values["Rt"]] = WINDOW + rng.randrange(256)
    state[C + 6 + values["Mu"]] = 383
    first, width = (values["Vvv"], 2) if "Vvv" in values else (values["Vv"], 1)
    offsets = state[V + 32 * first : V + 32 * (first + width)].view("<u4" if width == 2 else f"<u{size}")
    offsets[:] = [
        rng.randrange(0, 380, size if "+=" in form.syntax else rng.choice([1, size])) for _ in offsets
    ]


def make_case(name, code, index, seed, count, vectors):
    """The states depend only on the code, its place and the seed."""
    address = rig.case_address(index)
    items = [item for packet in packets(code, address) for item in packet.instructions]
    syntax = " ".join(item.form.syntax for item in items)
    floats = 64 if re.search(r"\bdf|_df2", syntax) else 32 if re.search(r"\bsf|_sf2", syntax) else 0
    seed = zlib.crc32(code, seed)
    states = random_states(seed, count, vectors, floats)
    rng = Random(seed)
    aimed = [
        item
        for item in items
        if item.form.is_branch or "alloc" in item.form.syntax or _ADDRESS.search(item.form.syntax)
    ]
    for state in states:
        state[C] = state[C + 2] = address + rig.exit_offset(1)
        # Half the time, the accesses of a packet overlap.
        shared = WINDOW + rng.randrange(128, WINDOW_BYTES - 256, 8) if rng.random() < 0.5 else None
        for item in aimed:
            _aim(rng, state, item, address, shared or _spot(rng, item.form))
    return rig.Case(name, code, states, index)


def form_cases(forms, seed, variants, count):
    """The forms are all scalar or all HVX."""
    cases = []
    for form in forms:
        rng = Random(f"{form.name} {seed}")
        cases += [
            make_case(form.name, form_code(rng, form), len(cases) + n, seed, count, form.is_hvx)
            for n in range(variants)
        ]
    return cases


def describe_difference(case, ours, theirs):
    """None if the final states agree."""
    rows = np.flatnonzero((ours != theirs).any(axis=1))
    if not len(rows):
        return None
    before, ours, theirs = case.states[rows[0]], ours[rows[0]], theirs[rows[0]]
    decoded = list(packets(case.code, 0))
    used = set().union(*(registers_of(item) for packet in decoded for item in packet.instructions))
    wrong = np.flatnonzero(ours != theirs)
    lane = (wrong[0] - V) % 32
    shown = [
        n if file == "R" else V + 32 * n + lane for file, n in sorted(used) if file in "RV" and n != VTMP
    ]
    inputs = " ".join(
        f"{rig.word_name(n)}={before[n]:08x}" for n in [*shown, C + 4, C + 8] if n < MEMORY or n >= V
    )
    outputs = ", ".join(f"{rig.word_name(n)} is {ours[n]:08x}, not {theirs[n]:08x}" for n in wrong[:3])
    return f"{case.name} {' '.join(map(str, decoded))}, {len(rows)} states: {inputs}: {outputs}"
