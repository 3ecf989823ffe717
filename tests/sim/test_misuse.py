"""Mistakes in the use of the Python interface, and a host that is in an odd state."""

import ctypes
import platform
import sys

import numpy as np
import pytest

from hvxdsl.errors import HvxError
from hvxdsl.sim import Machine
from tests.sim.guest import fault, load, run


@pytest.mark.parametrize(
    "option",
    [
        {"packet_budget": "many"},
        {"packet_budget": -1},
        {"packet_budget": float("nan")},
        {"thread_limit": "4"},
        {"stack_bytes": 1024.0},
        {"trace": True},
        {"log": None},
        {"imports": {"g": "puts"}},
        {"imports": {"g": -5}},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(HvxError, match=next(iter(option)).removesuffix("s")):
        Machine(**option)


def test_what_is_no_file_or_address_is_refused():
    with pytest.raises(HvxError, match="give a path"):
        Machine().load(3)
    with pytest.raises(HvxError, match="no address"):
        Machine().call("f")


def test_a_closed_module_and_a_foreign_or_freed_buffer_are_refused():
    machine, module = load("nop")
    freed = machine.allocate(4)
    machine.free(freed)
    for buffer in (freed, Machine().allocate(4)):
        with pytest.raises(HvxError, match="freed, or belongs to another machine"):
            module.call("f", buffer)
    machine.close()
    with pytest.raises(HvxError, match="not loaded"):
        module.call("f")


def test_no_write_is_lost_between_arrays_that_overlap():
    both = "memw(r0+#0) = #77\nmemw(r1+#4) = #88"
    x = np.arange(4, dtype="u4")
    assert run("r0 = memw(r0)\nr1 = memw(r1)\nr0 = add(r0,r1)", x[1:], x[2:]).value == 3
    with pytest.raises(HvxError, match="argument 0, which overlaps argument 1"):
        run(both, x[:2], x)
    run(both, x[:], x.view())
    assert x.tolist() == [77, 88, 2, 3]
    run(both, x[2:], x[:2])
    assert x.tolist() == [77, 88, 77, 3]


def test_a_breakpoint_inside_a_packet_is_refused():
    machine, module = load("{ r0 = #1; r1 = ##99999 }")
    with pytest.raises(HvxError, match="middle of a packet"):
        machine.set_breakpoint(module.symbol("f") + 4, print)


def test_a_call_of_a_missing_weak_import_names_the_call_and_not_its_stub():
    with fault("bad-jump", r"f\+0x4.*call"):
        run(".weak g\nnop\ncall g")


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it sets MXCSR")
@pytest.mark.parametrize("mode", [0x8040, 0x6000], ids=["flush to zero", "round towards zero"])
def test_results_do_not_depend_on_the_hosts_float_mode(mode):
    _, module = load("r0 = sfadd(r0,r1)\nr1 = sfmpy(r2,r3)")
    operands = np.array([1e-40, 2e-40, 0.1, 0.7], "f4")
    expected = np.array([operands[0] + operands[1], operands[2] * operands[3]]).view("u8")[0]
    words = operands.view("u4").tolist()
    libm, mxcsr = ctypes.CDLL("libm.so.6"), 7
    usual, odd = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    odd[:] = usual
    odd[mxcsr] |= mode
    libm.fesetenv(odd)
    try:
        result = module.call("f", *words)
        libm.fegetenv(odd)
    finally:
        libm.fesetenv(usual)
    assert result.value64 == expected
    assert odd[mxcsr] & mode == mode


def test_a_breakpoint_needs_an_address_and_a_real_register():
    machine, module = load("nop")
    with pytest.raises(HvxError, match="breakpoint at 'f'"):
        machine.set_breakpoint("f", print)
    machine.set_breakpoint(module.symbol("f"), lambda at: at.vector(32, "w"))
    with pytest.raises(HvxError, match="no v32"):
        module.call("f")
