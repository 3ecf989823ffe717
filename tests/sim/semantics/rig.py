"""Runs packets on given machine states, as one static program that QEMU and the simulator can both run.

The program copies each record to a staging area, loads every register from it, jumps to the record's code,
saves every register, and copies the area back. At the end it writes all the records out.
"""

import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from hvxdsl.asm import decode_packet
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.asm.packets.packet import Packet
from hvxdsl.isa import Instruction, table
from hvxdsl.sim import run_program
from hvxdsl.sim.engine import optimiser

STAGE, CODE, RECORDS = 0x1_0000, 0x10_0000, 0x100_0000
CONTROLS = {"sa0": 0, "lc0": 1, "sa1": 2, "lc1": 3, "p3:0": 4, "m0": 6, "m1": 7, "usr": 8}
CONTROLS |= {"ugp": 10, "gp": 11, "cs0": 12, "cs1": 13, "framelimit": 16, "framekey": 17}
# A record, in words: R0-R31, the control registers by number, its code's address, which exit that took,
# a window of memory, and for HVX cases V0-V31 and Q0-Q3.
C, ENTRY, EXIT, MEMORY, V, Q, END = 32, 62, 63, 64, 256, 1280, 1408
WINDOW, WINDOW_BYTES = STAGE + 4 * MEMORY, 4 * (V - MEMORY)
CURSOR = STAGE + 4 * END
# A case's code lies between jumps back to the driver: two for its branches to aim at, and one to fall into.
EXITS, CASE_BYTES = 3, 128
BODY = 32


@dataclass
class Case:
    name: str
    code: bytes
    states: np.ndarray  # one record a row
    index: int = 0  # fixes the code's address, and rises along a list of cases

    @property
    def is_legal(self):
        """QEMU runs some packets that stop the simulator, such as a transfer to pc."""
        return broken_rule(decode_packet(self.code)) is None


def instruction(name, *values, extended=False):
    return Instruction(table().forms[name], values, extended)


def _code(name, *values, extended=False):
    return instruction(name, *values, extended=extended or name.endswith("abs")).encode()


def _jump(source, target):
    return _code("J2_jump", target - source, extended=True)


def case_address(index):
    """Of the first packet under test."""
    return CODE + 0x2000 + index * CASE_BYTES + BODY


def exit_offset(number):
    """From the first packet under test to where a branch should go."""
    return -BODY + 8 * number


def _copy(words, source, target):
    pair = _code("V6_vL32b_pi", 0, source, 1) + _code("V6_vS32b_pi", target, 1, 0)
    return pair * (words // 32)


def _driver(words, count):
    """Its code, and the address of each exit. The last is for falling through."""

    def word(index):
        return STAGE + 4 * index

    vectors, masks = (range(32), range(4)) if words > V else ((), ())
    code = _code("PS_loadriabs", 0, CURSOR) + _code("A2_tfrsi", 1, STAGE) + _copy(words, 0, 1)
    code += _code("A2_tfrsi", 0, word(Q)) + _code("A2_tfrsi", 1, word(V)) + _code("A2_tfrsi", 2, -1)
    for number in masks:
        code += _code("V6_vL32b_pi", 0, 0, 1) + _code("V6_vandvrt", number, 0, 2)
    code += b"".join(_code("V6_vL32b_pi", number, 1, 1) for number in vectors)
    for number in CONTROLS.values():
        code += _code("PS_loadriabs", 0, word(C + number)) + _code("A2_tfrrcr", number, 0)
    code += b"".join(_code("PS_loadrdabs", number, word(number)) for number in range(0, 32, 2))
    code += _code("PS_loadriabs", 31, word(ENTRY)) + _code("J2_jumpr", 31)
    exits = [CODE + len(code) + 32 * number for number in range(EXITS)]
    for number, address in enumerate(exits):
        stub = _code("PS_storerdabs", word(0), 0) + _code("A2_tfrsi", 0, number)
        code += (stub + _jump(address + len(stub), exits[-1] + 32)).ljust(32, b"\0")
    code += _code("PS_storeriabs", word(EXIT), 0)
    code += b"".join(_code("PS_storerdabs", word(number), number) for number in range(2, 32, 2))
    for number in CONTROLS.values():
        code += _code("A2_tfrcrr", 0, number) + _code("PS_storeriabs", word(C + number), 0)
    code += _code("A2_tfrsi", 0, word(V)) + _code("A2_tfrsi", 2, -1)
    code += b"".join(_code("V6_vS32b_pi", 0, 1, number) for number in vectors)
    for number in masks:
        code += _code("V6_vandqrt", 0, number, 2) + _code("V6_vS32b_pi", 0, 1, 0)
    code += _code("PS_loadriabs", 1, CURSOR) + _code("A2_tfrsi", 0, STAGE) + _copy(words, 0, 1)
    code += _code("PS_storeriabs", CURSOR, 1) + _code("C2_cmpeqi", 0, 1, RECORDS + 4 * words * count)
    code += _code("J2_jumpf", 0, -len(code))
    for register, value in ((0, 1), (1, RECORDS), (2, 4 * words * count), (6, 64)):
        code += _code("A2_tfrsi", register, value)
    code += _code("J2_trap0", 1) + _code("A2_tfrsi", 0, 0) + _code("A2_tfrsi", 6, 93) + _code("J2_trap0", 1)
    return code, exits


def _elf(segments):
    header = b"\x7fELF\1\1\1".ljust(16, b"\0")
    header += struct.pack("<2H5I6H", 2, 164, 1, CODE, 52, 0, 0x73, 52, 32, len(segments), 40, 0, 0)
    body = b""
    for address, flags, content in segments:
        header += struct.pack(
            "<8I", 1, 0x1_0000 + len(body), address, address, *[len(content)] * 2, flags, 0x1_0000
        )
        body += content + bytes(-len(content) % 0x1_0000)
    return header.ljust(0x1_0000, b"\0") + body


def program(cases, rounds=1):
    records = np.concatenate([case.states for case in cases])
    driver, exits = _driver(records.shape[1], len(records) * rounds)
    code = bytearray(driver)
    restore = _code("PS_loadriabs", 31, STAGE + 4 * 31)
    entries = []
    for case in cases:
        start = case_address(case.index) - BODY
        code += bytes(start - CODE - len(code))
        stub = (_jump(start, exits[0]) + _jump(start + 8, exits[1])).ljust(BODY - len(restore), b"\0")
        stub += restore + case.code
        code += stub + _jump(start + len(stub), exits[2])
        entries += [start + BODY - len(restore)] * len(case.states)
    records[:, ENTRY] = entries
    stage = bytes(4 * END) + struct.pack("<I", RECORDS)
    return _elf([(STAGE, 6, stage), (CODE, 5, bytes(code)), (RECORDS, 6, records.tobytes() * rounds)])


def _split(output, cases):
    records = np.frombuffer(output, "<u4").reshape(-1, cases[0].states.shape[1])
    ends = np.cumsum([len(case.states) for case in cases])
    return np.split(records[-ends[-1] :], ends[:-1])


def simulate(cases):
    """Each case's final states."""
    return _split(run_program(program(cases), ieee_fp=True).stdout, cases)


def simulate_optimised(cases):
    """The same from regions. A first round warms every packet, and a later one is reported."""
    states = sum(len(case.states) for case in cases)
    # A record takes over 100 packets, and the optimiser looks up every 2**18 at the least.
    rounds = 4 + (1 << 18) // (100 * states)
    eager = optimiser.Thresholds(interval=220 * states, warm=1, break_even=0)
    with (
        mock.patch.object(optimiser, "THRESHOLDS", eager),
        mock.patch.object(optimiser, "compile_regions", wraps=optimiser.compile_regions) as compiler,
    ):
        output = run_program(program(cases, rounds=rounds), ieee_fp=True).stdout
    compiled = {node.address for call in compiler.call_args_list for group in call.args[0] for node in group}
    # The engine leaves a few long meanings, such as a gather's, to its first tier.
    assert sum(case_address(case.index) in compiled for case in cases) >= 0.85 * len(cases)
    return _split(output, cases)


def emulate(qemu, cases):
    """Each case's final states, or None where QEMU gives up."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases")
        path.write_bytes(program(cases))
        path.chmod(0o700)
        command = ["sh", "-c", 'ulimit -c 0; exec "$0" "$1"', qemu, path]
        done = subprocess.run(command, capture_output=True, timeout=300, check=False)
    if done.returncode == 0:
        return _split(done.stdout, cases)
    if len(cases) == 1:
        return [None]
    half = len(cases) // 2
    return emulate(qemu, cases[:half]) + emulate(qemu, cases[half:])


def blank_states(count=1, vectors=True):
    return np.zeros((count, END if vectors else V), "<u4")


def vector(states, number, dtype="<u4"):
    """A view of one vector register in every state."""
    return states[:, V + 32 * number : V + 32 * (number + 1)].view(dtype)


def encode(*items):
    """One packet."""
    words = Packet.of(items, 73).words()
    return struct.pack(f"<{len(words)}I", *words)


def run_packet(states, *items):
    return simulate([Case("packet", encode(*items), states)])[0]


def word_name(index):
    if index < C:
        return f"r{index}"
    if index < MEMORY:
        return next((name for name, number in CONTROLS.items() if C + number == index), "exit")
    if index < V:
        return f"memw({STAGE + 4 * index:#x})"
    register, lane = divmod(index - V, 32)
    return f"v{register}.w[{lane}]" if register < 32 else f"q{register - 32}.w[{lane}]"
