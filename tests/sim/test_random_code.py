"""Random scalar code, with branches and wild addresses, ends alike in every tier."""

import random
import struct
from collections import Counter

import numpy as np

from hvxdsl.asm import decode_packet
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.errors import HvxError
from hvxdsl.isa import table
from hvxdsl.isa.instruction import PARSE_ENDLOOP, PARSE_LAST, PARSE_MASK, PARSE_MORE
from hvxdsl.sim import Machine, SimulationError
from hvxdsl.sim.engine import optimiser
from hvxdsl.sim.semantics import Control, lookup
from tests.sim.guest import TIERS

RETURNS = struct.pack("<I", 0x529FC000) * 9


def families():
    # The counters that a transfer can read go on from one call to the next.
    forms = [
        form
        for form in table().forms.values()
        if form.name[0] in "ACJLS" and not form.is_duplex_half and "tfrc" not in form.name and lookup(form)
    ]
    return forms, [f for f in forms if f.name[0] in "JC"], [f for f in forms if f.loads or f.stores]


def operand_bits(rng, operand):
    if operand.file and not operand.is_new:
        return operand.register_bits[rng.choice(operand.choices[: rng.choice([2, 3, 32])])]
    numbers = range(-4, 8) if operand.pc_relative else [0, 1, 2, 2, 4, rng.getrandbits(16)]
    return operand.scatter(rng.choice(numbers))


def random_packet(rng, kinds):
    while True:
        forms = [rng.choice(rng.choice(kinds)) for _ in range(rng.randint(1, 4))]
        words = [form.bits + sum(operand_bits(rng, operand) for operand in form.operands) for form in forms]
        marks = [PARSE_ENDLOOP if rng.random() < 0.1 else PARSE_MORE for _ in words[1:]] + [PARSE_LAST]
        words = [word | mark for word, mark in zip(words, marks, strict=True)]
        if rng.random() < 0.15:
            words[-1] = rng.getrandbits(32) & ~PARSE_MASK
        code = struct.pack(f"<{len(words)}I", *words)
        try:
            if not broken_rule(decode_packet(code)) or rng.random() < 0.02:
                return code
        except HvxError:
            continue


def outcome(machine, entry, data, seed):
    rng, middle = random.Random(seed), data.address + 2048
    data.bytes[:] = np.frombuffer(rng.randbytes(data.size), "u1")
    registers = [rng.choice([middle, middle, middle, 8, 0, rng.getrandbits(32)]) for _ in range(29)]
    machine._processor.begin_call()
    thread = machine._processor.start_thread(entry, [*registers, 0, middle], middle, 0)
    for start, count in ((Control.SA0, Control.LC0), (Control.SA1, Control.LC1)):
        thread.state.c[start], thread.state.c[count] = entry, rng.randrange(4)
    thread.state.p[:] = bytes(rng.choice([0, 255, rng.getrandbits(8)]) for _ in range(4))
    try:
        result = machine._run(thread)
    except SimulationError as error:
        machine._processor.optimiser.note(1)
        # Tiers pass the budget by different amounts.
        return error.kind, error.kind == "budget" or str(error)
    state = thread.state
    return "returns", result, *(bytes(part) for part in (state.r, state.c, state.p, data.bytes))


def test_regions_agree_with_the_handlers(monkeypatch):
    rng, kinds, ends = random.Random(1), families(), Counter()
    for _ in range(60):
        code = b"".join(random_packet(rng, kinds) for _ in range(rng.randint(1, 4))) + RETURNS
        seeds, outcomes = [rng.getrandbits(32) for _ in range(4)], []
        for tier in TIERS:
            monkeypatch.setattr(optimiser, "THRESHOLDS", TIERS[tier])
            with Machine(packet_budget=300) as machine:
                entry, data = machine.load_code(code).base, machine.allocate(4096)
                outcomes.append([outcome(machine, entry, data, seed) for seed in seeds * 2])
        ends.update(end for end, *_ in outcomes[0])
        assert outcomes[0] == outcomes[1] or ("budget", True) in outcomes[0], code.hex()
    assert min(ends[kind] for kind in ("returns", "out-of-bounds", "misaligned", "bad-jump")) > 10
