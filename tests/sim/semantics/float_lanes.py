"""Lays single-lane examples across whole vectors, in each form's documented lane order, and runs them."""

import csv
import re
from collections import defaultdict

import numpy as np

from hvxdsl.isa import Instruction, table
from tests.oracles import ROOT
from tests.sim.semantics import rig

SLICE = ROOT / "golden" / "qfloat_slice.tsv"
FILES = ("qfloat.tsv", "ieee.tsv", "published.tsv")
BYTES = {"sf": 4, "qf32": 4, "w": 4, "hf": 2, "bf": 2, "qf16": 2, "h": 2, "uh": 2, "b": 1, "ub": 1}
_NUMBERS = {"u": 2, "v": 4, "d": 0, "x": 0}


def read_rows(path):
    """For each operation, rows of a, b, c and the result. Unused columns are zero."""
    rows = defaultdict(list)
    with open(path, newline="") as file:
        for name, *columns in list(csv.reader((line for line in file if line[0] != "#"), delimiter="\t"))[1:]:
            rows[name].append([0 if column == "-" else int(column, 16) for column in columns])
    return rows


def kinds(form):
    """The lane type of the result (None for a predicate), then of each source."""
    return [found or None for found in re.findall(r"\b[VQ][a-z]+(?:\.(\w+))?", form.syntax)]


def _places(registers, size, count):
    """For each of `count` consecutive elements: which of one or two registers holds it, and in which lane.

    Two registers take turns, by lane. Between bytes and halves, they take two lanes a turn.
    """
    index = np.arange(count)
    if len(registers) == 1:
        return np.full(count, registers[0]), index
    turn = 2 if (size, count) == (2, 128) else 1
    return np.array(registers)[index // turn % 2], index // (2 * turn) * turn + index % turn


def run(name, a, b=None, c=None):
    """Each example's result."""
    form = table().forms["V6_" + name]
    result, *sources = kinds(form)
    sizes = [4 if "dmpy" in name else BYTES[kind] for kind in sources]
    result_size = BYTES[result] if result else sizes[0]
    count = 128 // min(*sizes, result_size)
    states = rig.blank_states(-(-len(a) // count))

    def lanes(records, registers, size):
        numbers, positions = _places(registers, size, count)
        return records[:, rig.V :].view(f"<u{size}"), (slice(None), numbers * (128 // size) + positions)

    def fill(registers, size, values):
        view, where = lanes(states, registers, size)
        view[where] = np.resize(np.array(values, "u8"), (len(states), count))

    results = [32] if result is None else [0, 1][: form.operands[0].width]
    if result_size < sizes[0]:
        fill([2, 3] if len(sources) == 1 else [2, 4], sizes[0], a)
    else:
        for register, size, values in zip((2, 4), sizes, (a, b), strict=False):
            fill([register], size, values)
    if form.operands[0].read:
        fill(results, result_size, c)
    item = Instruction(form, tuple(_NUMBERS[operand.name[1]] for operand in form.operands))
    view, where = lanes(rig.run_packet(states, item), results, result_size)
    found = view[where].ravel()[: len(a)]
    if result is None:
        # A comparison sets all the bits of its lane, or none.
        return [{0: 0, np.iinfo(found.dtype).max: 1}[lane] for lane in found.tolist()]
    return found.tolist()
