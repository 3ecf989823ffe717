"""Compares the simulator with QEMU, live or as recorded in golden/."""

import json
import zlib

import numpy as np

from tests.oracles import ROOT
from tests.sim.semantics import cases, packets, rig

RECORDING = ROOT / "golden" / "qemu_results.json"
RECORDED_STATES = {False: 24, True: 3}
_BATCH = 150


def form_batches():
    """Lists of forms that are all scalar or all HVX."""
    for vectors in (False, True):
        forms = [form for form in cases.qemu_forms() if form.is_hvx == vectors]
        yield from (forms[start : start + _BATCH] for start in range(0, len(forms), _BATCH))


def differences(qemu, batch, simulate=rig.simulate):
    batch = [case for case in batch if case.is_legal]
    found = []
    for case, ours, theirs in zip(batch, simulate(batch), rig.emulate(qemu, batch), strict=True):
        if theirs is None:
            found.append(f"QEMU stops at {' '.join(map(str, cases.packets(case.code, 0)))}")
            continue
        if any(":lib" in str(packet) for packet in cases.packets(case.code, 0)):
            # QEMU 10 misrounds these forms' denormal results, by one unit. See test_beyond_qemu.py.
            is_excused = (
                (ours << 1 <= 1 << 24) & (ours - theirs + 1 <= 2) & (np.arange(ours.shape[1]) < rig.C)
            )
            theirs = np.where(is_excused, ours, theirs)
        if text := cases.describe_difference(case, ours, theirs):
            found.append(text)
    return found


def checksum(states):
    return zlib.crc32(states.tobytes())


def record(qemu):
    """Rows of name, code and the checksum of QEMU's final states: one for each form, and some packets."""
    recording = {}
    for vectors, count in RECORDED_STATES.items():
        batch = cases.form_cases([form for form in cases.qemu_forms() if form.is_hvx == vectors], 0, 1, count)
        codes = [(case.name, case.code) for case in batch + packets.packet_cases(0, 150, 1, vectors)]
        batch = _remade(codes, vectors)
        rows = zip(batch, rig.emulate(qemu, batch), strict=True)
        recording["hvx" if vectors else "scalar"] = [[c.name, c.code.hex(), checksum(end)] for c, end in rows]
    return recording


def _remade(codes, vectors):
    count = RECORDED_STATES[vectors]
    return [cases.make_case(name, code, index, 0, count, vectors) for index, (name, code) in enumerate(codes)]


def recorded(kind):
    """The cases, and the checksum of each."""
    rows = json.loads(RECORDING.read_text())[kind]
    return _remade([(name, bytes.fromhex(code)) for name, code, _ in rows], kind == "hvx"), [
        row[2] for row in rows
    ]
