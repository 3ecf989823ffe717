"""The faults that a phone would not report."""

import gc
import mmap
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.errors import HvxError, Location
from hvxdsl.sim import Machine, SimulationError
from hvxdsl.sim.engine import optimiser
from tests.sim.guest import TIERS, fault, has_regions, load, run

ACCESSES = {
    "r1 = memub(r0)": 1,
    "r1 = memh(r0)": 2,
    "r1 = memw(r0)": 4,
    "r3:2 = memd(r0)": 8,
    "v0 = vmem(r0+#0)": 128,
    "v0 = vmemu(r0+#0)": 128,
    "memb(r0) = r1": 1,
    "memw(r0) += r1": 4,
    "memd(r0) = r3:2": 8,
    "vmem(r0+#0) = v0": 128,
    "vmemu(r0+#0) = v0": 128,
}


@pytest.fixture(params=TIERS)
def tier(request, monkeypatch):
    """A test that takes this makes one good call first, after which the tier has taken the code over."""
    monkeypatch.setattr(optimiser, "THRESHOLDS", TIERS[request.param])
    return request.param


@pytest.mark.parametrize(("access", "size"), ACCESSES.items())
def test_bounds_are_exact_to_the_byte(tier, access, size):
    machine, module = load(f"nop\n{access}")
    whole, short, late = (
        machine.allocate(8192),
        machine.allocate(8191, "x"),
        machine.allocate(999, "y", offset=129),
    )
    module.call("f", whole.end - size)
    assert has_regions(machine) == (tier == "regions")
    with fault("out-of-bounds", "ends 1 byte past the buffer") as caught:
        module.call("f", short.address + 8192 - size)
    error = caught.value
    assert (error.buffer, error.offset, error.address) == ("x", 8192 - size, module.base + 4)
    assert error.disassembly == str(machine.packet_at(error.address)) and error.disassembly in str(error)
    assert short.unwritten().all()
    with fault("out-of-bounds", "offset -1 of 'y'.* starts before"):
        module.call("f", late.address - 1)
    for wild in (0, 0x8000_0000, (1 << 32) - size):
        with fault("out-of-bounds"):
            module.call("f", wild)


def test_a_fault_names_the_python_line():
    _, module = load("nop\nr0 = memw(r0)")
    module.set_lines(
        [(0, Location("kernel.py", 3)), (4, Location("kernel.py", 7)), (8, Location("kernel.py", 9))]
    )
    with fault("out-of-bounds", r"^kernel.py:7: .*null pointer.*\(f\+0x4\)"):
        module.call("f", 0)


def test_only_the_enabled_bytes_of_a_masked_store_count(tier):
    machine, module = load("q0 = vsetq2(r1)\nv0 = vsplat(r2)\nif (q0) vmem(r0+#0) = v0")
    roomy, tight = machine.allocate(128), machine.allocate(37, "y")
    for buffer in (roomy, tight):
        module.call("f", buffer, 37, 0x07070707)
        assert np.array_equal(buffer.bytes, (np.arange(buffer.size) < 37) * 7)
        assert np.array_equal(buffer.unwritten(), np.arange(buffer.size) >= 37)
    with fault("out-of-bounds", "offset 37 of 'y'"):
        module.call("f", tight, 38, 0)


def test_an_access_under_a_false_predicate_is_not_checked():
    assert (
        run("p0 = cmp.eq(r0,#1)\nif (p0) r1 = memw(r0)\nif (p0) vmem(r0+#0) = v0\nr0 = r1", 3, 8).value == 8
    )


def test_an_aligned_vector_access_must_be_aligned(tier):
    machine, module = load("v0 = vmem(r0+#0)\nvmem(r1+#0) = v0")
    source, target = machine.allocate(512, "x"), machine.allocate(512, "y")
    module.call("f", source, target)
    with fault("misaligned", "read of 128 bytes at offset 124 of 'x'"):
        module.call("f", source.address + 124, target)
    with fault("misaligned", "write of 128 bytes at offset 1 of 'y'"):
        module.call("f", source, target.address + 1)


@pytest.mark.parametrize(
    "access", ["r1 = memh(r0)", "memw(r0) = r1", "r3:2 = memd(r0)", "if (q0) vmem(r0+#0) = v0"]
)
def test_every_misalignment_is_reported(tier, access):
    machine, module = load(access)
    data = machine.allocate(512, "x")
    module.call("f", data)
    for excess in range(1, ACCESSES.get(access, 2 if "memh" in access else 4)):
        with fault("misaligned", f"unaligned by {excess}"):
            module.call("f", data.address + excess)


def test_without_strictness_a_vector_address_is_rounded_down_but_a_scalar_one_still_faults():
    data = np.arange(64, dtype="i4")
    run("r1 = add(r0,#124)\nv0 = vmem(r1+#1)\nvmem(r1+#0) = v0", data, strict_alignment=False)
    assert np.array_equal(data[:32], np.arange(32, 64))
    with fault("misaligned"):
        run("r0 = add(r0,#2)\nr0 = memw(r0)", data, strict_alignment=False)


def test_inputs_and_code_are_read_only():
    data = np.zeros(4, "i4")
    data.flags.writeable = False
    with fault("read-only", "offset 8 of 'argument 0'"):
        run("memw(r0+#8) = #1", data)
    with fault("read-only", ".text of test.o"):
        run("r0 = pc\nmemw(r0) = #1")


def test_unwritten_output_elements_are_reported(tier):
    _, module = load("loop0(1f,r1)\n1: { memh(r0++#2) = r2 }:endloop0")
    output = np.zeros(10, "f4")
    module.call("f", output, 20, outputs=[output])
    with fault("unwritten", "2 of 10 elements .* offset 34 of 'argument 0'") as caught:
        module.call("f", output, 17, outputs=[output])
    assert "jumpr" in caught.value.disassembly


def test_the_stack_has_16_kib():
    frame = "r29 = sub(r29,r0)\nmemb(r29) = r0\nr29 = add(r29,r0)"
    run(frame, 16384)
    for size in (16392, 1 << 24):
        with fault("stack-overflow"):
            run(frame, size)
    with fault("stack-overflow"):
        run("allocframe(#64)\ncall f")
    run(frame, 30000, stack_bytes=32768)


def test_a_variable_length_array_that_overflows_the_stack_is_reported_before_it_is_used(tier):
    _, module = load("allocframe(#0)\nr0 = sub(r29,r0)\nr29 = r0\ndeallocframe")
    module.call("f", 16376)
    for size in (16384, 500_000):
        with fault("stack-overflow", f"{size - 16376} bytes below") as caught:
            module.call("f", size)
        assert caught.value.disassembly == "{ r29 = r0 }"


def test_code_may_switch_to_a_stack_of_its_own():
    machine, module = load("r1 = r29\nr29 = r0\nallocframe(#8)\nr0 = r29\ndeallocframe\nr29 = r1")
    stack = machine.allocate(64)
    assert module.call("f", stack.end).value == stack.end - 16


def test_a_fault_in_an_import_that_is_jumped_to_is_blamed_on_the_jump():
    with fault("out-of-bounds", "in memset") as caught:
        run("r2 = #300\njump memset", np.zeros(4, "i4"))
    assert "(f+0x4)" in str(caught.value)


@pytest.mark.parametrize("register", ["r16", "r21", "r27", "r29", "r30"])
def test_a_clobbered_register_is_reported_at_its_writer(register):
    with fault("clobbered-register", f"callee-saved {register} and") as caught:
        run(f"nop\n{register} = #0\nnop")
    assert caught.value.disassembly == f"{{ {register} = #0 }}"


def test_scratch_registers_are_free():
    assert run("r28 = r16\nr16 = #5\n{ r0 = r16; r15 = #1; r16 = r28 }").value == 5


def test_l2fetch_must_start_inside_a_buffer(tier):
    machine, module = load("l2fetch(r0,r1)")
    data = machine.allocate(256, "x")
    module.call("f", data.end - 1, 0x0080_80FF)
    module.call("f", 0, 0)
    with fault("prefetch", "offset 256 of 'x'"):
        module.call("f", data.end, 0x0080_8001)


@pytest.mark.parametrize("budget", [10, 5_000_000])
def test_the_budget_stops_an_endless_loop(budget):
    with fault("budget", f"{budget:,} packets") as caught:
        run("1: jump 1b", packet_budget=budget)
    assert "jump" in caught.value.disassembly


def test_the_budget_is_exact():
    assert run("nop\nnop", packet_budget=3).packets == 3
    with fault("budget"):
        run("nop\nnop", packet_budget=2)


def test_ctrl_c_stops_an_endless_loop_and_leaves_the_machine_usable():
    _, module = load("1: { p0 = cmp.eq(r0,#0); if (p0.new) jump:t 1b }", packet_budget=None)
    module.call("f", 1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        module.call("f", 0)
    assert module.call("f", 4).value == 4


@pytest.mark.parametrize("target", [0, 2, 0x7000_0000, 0xFFFF_FFFC])
def test_a_wild_jump_is_blamed_on_the_jump(target):
    with fault("bad-jump") as caught:
        run("nop\njumpr r0", target)
    assert caught.value.disassembly == "{ jumpr r0 }"


def test_ieee_results_need_asking_for():
    body = "v0 = vsplat(r1)\nv0.sf = vadd(v0.sf,v0.sf)\nvmem(r0+#0) = v0"
    output = np.ones(32, "f4")
    with fault("ieee-fp", r"(?s)v0.sf = vadd.*zeros on many phones.*--ieee-fp"):
        run(body, output, 1.5)
    for mode, expected in ((True, 3), ("zeros", 0)):
        run(body, output, 1.5, ieee_fp=mode)
        assert (output == expected).all()


def test_an_unmodelled_instruction_is_refused_only_when_it_is_reached():
    _, module = load("{ p0 = cmp.eq(r0,#0); if (p0.new) jumpr:t r31 }\nnop\nr0 = ssr")
    module.call("f", 0)
    with fault("unsupported", "r0 = ssr.*f\\+0xc"):
        module.call("f", 1)


def test_freed_memory_is_gone():
    machine, module = load("r0 = memw(r0)")
    buffer = machine.allocate(4)
    machine.free(buffer)
    machine.allocate(4)
    with fault("out-of-bounds"):
        module.call("f", buffer.address)
    with pytest.raises(HvxError, match="already freed"):
        machine.free(buffer)


def test_random_words_end_in_a_result_or_a_fault():
    rng = np.random.default_rng(1)
    machine = Machine(packet_budget=2000, ieee_fp=True, strict_alignment=False)
    data = machine.allocate(1 << 16)
    kinds = set()
    for _ in range(600):
        words = rng.integers(0, 1 << 32, 4, dtype="u4") & ~np.uint32(0x0018_1800) | 0xC000
        module = machine.load_code(words.tobytes())
        with pytest.raises(SimulationError) as caught:
            machine.call(
                module.base, *rng.choice([data.address + 0x8000, data.end - 4, 0xFFFFFFFF, 0], 6).tolist()
            )
        kinds.add(caught.value.kind)
        machine.unload(module)
    assert kinds >= {"invalid-packet", "out-of-bounds", "bad-jump", "misaligned"}


def test_an_emitted_library_brings_its_own_lines():
    @hx.kernel
    def copy(k: hx.Builder):
        x, y = k.input("x", hx.i32, (32,)), k.output("y", hx.i32, (32,))
        y.vector[0] = x.vector[0]

    machine = Machine()
    module = machine.load(bytes(copy.build()))
    geometry, x, y = machine.allocate(4), machine.allocate(128), machine.allocate(64, "y")
    geometry.bytes.view("u4")[0] = 32
    arguments = np.array([geometry.address, 4, x.address, 128, y.address, 128], "u4")
    with fault("out-of-bounds", r"(?s)test_checks.py:\d+: write of 128 bytes at offset 0 of 'y'"):
        module.call("copy_skel_handle_invoke", 0, 0, 0x02020100, arguments)


@pytest.mark.parametrize(
    "read",
    [
        "r1:0 = combine(#1,##4096)\ncall HAP_request_VTCM\nr0 = memw(r0+#0)",
        "r0 = #64\ncall malloc\nr0 = memw(r0+#0)",
        "r0 = memw(r29+#0)\nmemw(r29+#0) = #0",
        "r0 = #0\nr0 = vextract(v20,r0)",
        "r0 = r10",
    ],
    ids=["vtcm", "heap", "stack", "vector", "scalar"],
)
def test_what_is_new_is_huge_as_a_float_and_as_an_integer(read):
    _, module = load(f"allocframe(#512)\n{read}\ndeallocframe")
    for _ in range(2):
        word = np.uint32(module.call("f").value)
        assert abs(word.view("f4")) > 1e38 and abs(word.view("i4")) > 1 << 24


def test_closing_gives_the_address_space_back_at_once():
    def reserved():
        return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

    run("nop")
    gc.collect()
    gc.disable()
    try:
        before = reserved()
        machine, module = load("jump malloc")
        module.call("f", 100)
        kept = machine.allocate(100)
        assert reserved() - before > 8 << 30
        machine.close()
        assert reserved() - before < 64 << 20
    finally:
        gc.enable()
    for use in (lambda: machine.free(kept), lambda: module.call("f", 1), lambda: machine.allocate(1)):
        with pytest.raises(HvxError, match="closed"):
            use()
