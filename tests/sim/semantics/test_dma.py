"""User DMA, which no oracle runs. Expected bytes come from NumPy slicing."""

import numpy as np
import pytest

from hvxdsl.sim import SimulationError
from tests.sim.semantics import rig
from tests.sim.semantics.rig import MEMORY, WINDOW, V, instruction

FIRST, SECOND, SOURCE, TARGET = WINDOW, WINDOW + 32, WINDOW + 256, WINDOW + 512
BOX, DONE = 1 << 24, 1 << 31
LINEAR = [0, 13, SOURCE + 1, TARGET + 100]
THREE_ROWS_OF_FIVE = [0, BOX, SOURCE, TARGET, 0, 3 << 16 | 5, 8 << 16 | 16, 0]


def run(first, second, *names):
    states = rig.blank_states(vectors=False)
    states[0, :3] = FIRST, SECOND, 99
    states[0, MEMORY : MEMORY + len(first)], states[0, MEMORY + 8 : MEMORY + 8 + len(second)] = first, second
    states[0, MEMORY + 64 : MEMORY + 128].view("u1")[:] = np.arange(256)
    operands = {"start": (0,), "resume": (0,), "link": (0, 1)}
    code = b"".join(instruction(f"Y6_dm{name}", *operands.get(name, (2,))).encode() for name in names)
    return rig.simulate([rig.Case("dma", code, states)])[0][0]


@pytest.mark.parametrize(
    ("following", "names"),
    [(SECOND, ("start", "wait")), (SECOND, ("resume", "pause")), (0, ("start", "link", "poll", "poll"))],
)
def test_a_chain_is_copied_and_marked_done(following, names):
    end = run([following, *LINEAR[1:]], THREE_ROWS_OF_FIVE, *names)
    expected = np.zeros(256, "u1")
    expected[100:113] = np.arange(1, 14)
    expected[:24].reshape(3, 8)[:, :5] = np.arange(48).reshape(3, 16)[:, :5]
    assert (end[MEMORY + 128 : V].view("u1") == expected).all()
    assert end[[2, MEMORY, MEMORY + 1, MEMORY + 9]].tolist() == [0, SECOND, DONE | 13, DONE | BOX]


@pytest.mark.parametrize(
    ("descriptor", "complaint"),
    [
        ([FIRST, *LINEAR[1:]], "returns to its descriptor"),
        ([0, 1 << 26, SOURCE, TARGET], "not a plain"),
        ([0, 16, SOURCE, 0x7000_0000], "write of 16 bytes"),
    ],
)
def test_a_bad_chain_is_reported(descriptor, complaint):
    with pytest.raises(SimulationError, match=complaint) as raised:
        run(descriptor, [], "start")
    assert raised.value.address == rig.case_address(0)
