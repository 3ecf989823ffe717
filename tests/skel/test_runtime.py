"""Threads and the power vote."""

import struct

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.elf.shared import SharedObject
from hvxdsl.sim import Machine
from hvxdsl.skel import Options
from tests.skel.bodies import doubling, ramp, sharing


def stacks_used(threads, **machine):
    with hx.load(bytes(sharing(threads)), machine=Machine(**machine)) as dsp:
        shares, stacks = dsp(base=10)["y"]
    assert shares.tolist() == list(range(10, 10 + threads))
    return len(set(stacks.tolist()))


@pytest.mark.parametrize("threads", [1, 2, 3, 4])
def test_every_share_runs_on_its_own_thread(threads):
    assert stacks_used(threads) == threads


@pytest.mark.parametrize(("limit", "stacks"), [(0, 1), (1, 2), (2, 3)])
def test_the_caller_does_the_share_of_a_thread_that_cannot_start(limit, stacks):
    assert stacks_used(4, thread_limit=limit) == stacks


def test_firmware_without_threads_still_gives_the_result():
    absent = dict.fromkeys(["qurt_thread_create", "qurt_thread_join", "qurt_thread_exit"])
    assert stacks_used(4, imports=absent) == 1


def test_only_threads_and_power_import_anything_and_then_weakly():
    assert SharedObject(bytes(sharing(1))).imports == []
    imports = SharedObject(bytes(sharing(2, power="turbo"))).imports
    names = {"qurt_thread_create", "qurt_thread_join", "qurt_thread_exit", "HAP_power_set"}
    assert {symbol.name for symbol in imports} >= names
    assert all(symbol.weak for symbol in imports)


def test_the_thread_attributes_have_qurts_layout():
    seen = []

    def create(call):
        call.u32()
        seen.append(call.machine.read(call.u32(), 36))
        return 1

    stacks_used(2, imports={"qurt_thread_create": create})
    *fields, stack, last = struct.unpack("<16sBBHBBHIIH2x", *seen)
    assert fields == [b"hvx".ljust(16, b"\0"), 0, 0, 192, 0, 0xFF, 0xFFFE, 16384]
    assert (stack % 8, last) == (0, 0)


@pytest.mark.parametrize("answer", [0, 0x80000412, "absent"])
def test_a_power_vote_never_fails_a_call(answer):
    requests = []

    def vote(call):
        client, request = call.u32(), call.u32()
        assert client and request % 8 == 0
        requests.append(call.machine.read(request, 120))
        return answer

    machine = Machine(imports={"HAP_power_set": None if answer == "absent" else vote})
    with hx.load(doubling(options=Options(power="turbo")), machine=machine) as dsp:
        assert np.array_equal(dsp(x=ramp())["y"], 2 * ramp())
    expected = bytearray(120)
    expected[0], expected[9], expected[16], expected[20:23] = 7, 0x10, 1, b"\6\6\6"
    assert requests == ([] if answer == "absent" else [expected])


@pytest.mark.parametrize(
    "bad", [{"threads": 0}, {"threads": 5}, {"threads": 2.0}, {"power": "warp"}, {"opt": 3}]
)
def test_a_bad_option_is_refused_with_the_legal_values(bad):
    with pytest.raises(hx.HvxError, match=f"{next(iter(bad))} is .*, but must be"):
        Options(**bad)
