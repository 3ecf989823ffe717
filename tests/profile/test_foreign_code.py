"""Hand-written loops whose trips, cycles and registers can be counted by eye."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import c_peers
from hvxdsl.asm import assemble
from hvxdsl.cli import main
from hvxdsl.elf.object_link import link_shared
from hvxdsl.elf.object_writer import write_object
from hvxdsl.isa import Target
from hvxdsl.profile import profile_function
from tests.cli.running import hvx
from tests.oracles import tool

# r0 = vectors, r1 = outer trips, r2 = inner trips.
NEST = """
    loop1(.Louter,r1)
.Louter:
    {{ loop0(.Linner,r2); r3 = r0 }}
.Linner:
    {body}:endloop0
    {{ r4 = add(r4,#1) }}:endloop1
    jumpr r31
"""
ONE_SUM = "{ v1.tmp = vmem(r3++#1); v0.qf32 = vadd(v0.qf32,v1.sf) }"
TWO_SUMS = ONE_SUM + "\n" + ONE_SUM.replace("v0", "v2")
VECTORS = np.zeros((200, 32), "f4")


@pytest.fixture
def assembled(tmp_path):
    def object_file(text):
        (tmp_path / "f.o").write_bytes(write_object(assemble(f".globl f\nf:\n{text}", Target())))
        return tmp_path / "f.o"

    return object_file


def test_a_single_accumulator_stalls_every_trip(assembled):
    report = profile_function(assembled(NEST.format(body=ONE_SUM)), "f", VECTORS, 3, 100)
    (outer,) = report.loops
    (inner,) = outer.inner
    assert (outer.entries, outer.trips, inner.entries, inner.trips) == (1, 3, 3, 300)
    # A sum is ready two packets later, so each trip but the first waits for one packet. The scalar packets
    # between two runs pass while the vector unit works off its queue.
    assert (inner.stall_cycles, inner.bound_per_trip) == (2 * 299, 2)
    assert outer.core_cycles == pytest.approx(2 * 300 + 2 * 299, abs=10)
    assert inner.excess == pytest.approx(0.99, abs=0.02)
    assert report.hot_loops() == [inner]
    assert inner.cycles < outer.cycles < report.cycles == report.thread_cycles


def test_two_accumulators_reach_the_bound(assembled):
    (loop,) = profile_function(assembled(NEST.format(body=TWO_SUMS)), "f", VECTORS, 1, 100).hot_loops()
    assert (loop.cycles_per_trip, loop.bound_per_trip, loop.stall_cycles) == (4, 4, 0)
    # v1 never reaches its register. The scalars are r0, r2, r3, r4 and r31.
    assert (loop.live_vectors, loop.live_scalars) == (2, 5)


@pytest.mark.parametrize(
    ("instruction", "bound", "resource"),
    [
        ("v{0}.qf32 = vmpy(v8.sf,v9.sf)", 8, "multipl"),
        ("v{0}.sf = v8.qf32", 8, "shift"),
        ("v{0} = valign(v8,v9,#1)", 8, "permute"),
        ("v{0}.uw = vrmpy(v8.ub,r1.ub)", 4, ""),
        ("v{0}.w = vadd(v8.w,v9.w)", 2, ""),
        ("r1{0} = add(r1,r2)", 1, "slots"),
    ],
)
def test_the_bound_ignores_how_instructions_were_packed(instruction, bound, resource, assembled):
    body = "\n".join(f"{{ {instruction.format(number)} }}" for number in range(4))
    (loop,) = profile_function(assembled(NEST.format(body=body)), "f", VECTORS, 1, 100).hot_loops()
    assert loop.bound_per_trip == bound
    assert resource in loop.resource


def test_a_hardware_loop_of_one_trip_is_found(assembled):
    report = profile_function(assembled(NEST.format(body=ONE_SUM)), "f", VECTORS, 1, 1)
    assert [(depth, loop.trips) for depth, loop in report.walk()] == [(0, 1), (1, 1)]


def test_jumps_make_loops_but_calls_and_returns_do_not(assembled):
    text = """
        allocframe(#0)
        jump .Lbegin
    .Lhelper:
        { r1 = add(r1,#1); jumpr r31 }
    .Lbegin:
        call .Lhelper
    .Lagain:
        call .Lhelper
        { r0 = add(r0,#-1); p0 = tstbit(r0,#0) }
        if (p0) jump .Lout_of_line
    .Lback:
        p0 = cmp.gt(r0,#0)
        if (p0) jump .Lagain
        dealloc_return
    .Lout_of_line:
        jump .Lback
    """
    ((_, loop),) = profile_function(assembled(text), "f", 10).walk()
    assert (loop.name, loop.entries, loop.trips, len(loop.packets)) == ("f+0x10", 1, 10, 6)


def test_code_without_loops(assembled):
    assert "no loops" in str(profile_function(assembled("jumpr r31"), "f"))


def test_the_command_passes_arrays_in_order_and_counts_misses(assembled, tmp_path):
    np.savez(tmp_path / "in.npz", vectors=VECTORS, outer=3, inner=50)
    arguments = [str(assembled(NEST.format(body=ONE_SUM))), str(tmp_path / "in.npz")]
    result = CliRunner().invoke(main, ["profile", *arguments, "--function", "f", "--cache", "--json"])
    report = json.loads(result.stdout)
    assert (report["loops"][0]["loops"][0]["trips"], report["miss_bytes"]) == (150, 50 * 128)
    refused = CliRunner().invoke(main, ["profile", *arguments])
    assert refused.exit_code == 1
    assert "--function" in refused.output


def test_clangs_loops_are_found():
    code = c_peers.compile_peer(tool("clang-22"), "softmax", {"rows": 2, "cols": 3200, "unroll": 1})
    (rows,) = profile_function(code, "softmax", VECTORS, VECTORS.copy()).loops
    assert (rows.trips, len(rows.inner)) == (2, 3)
    assert all(180 <= loop.trips <= 200 and loop.excess >= 0 for loop in rows.inner)


def test_the_command_links_several_files_and_supplies_what_they_need(tmp_path, monkeypatch):
    sources = {
        "f.o": """.globl f, trips, unused
            f:  allocframe(#0); r29 = add(r29,#-20000); memw(r29) = r0
                r0 = add(r0,#132); v0 = vmem(r0)
                call first; call second; call repeat; dealloc_return
            never: jump missing
            .data; trips: .word 100""",
        "g.o": ".globl repeat; repeat: r1 = memw(##trips); r0 = add(r0,r1); jump spin",
        "h.so": ".globl spin; spin: loop0(1f,r0); 1: { nop }:endloop0; jumpr r31",
    }
    monkeypatch.chdir(tmp_path)
    for name, text in sources.items():
        code = assemble(text)
        (tmp_path / name).write_bytes(link_shared(code, name) if name == "h.so" else write_object(code))
    (tmp_path / "stubs.py").write_text("def second(call):\n    return 2 * call.u32()\n")
    np.savez("in.npz", x=np.zeros(32, "f4"))
    needs = {
        "--stack": "--stack 32768",
        "--relaxed-alignment": "--relaxed-alignment",
        "--slack": "--slack 128",
        "calls first": "--import first=0x10",
        "calls second": "--import stubs.py",
    }
    command = ["profile", *sources, "in.npz", "--function", "f", "--json"]
    for advice, option in needs.items():
        assert advice in hvx(*command, status=1).stderr
        command += option.split()
    report = json.loads(hvx(*command).stdout)
    assert [(loop["name"], loop["trips"]) for loop in report["loops"]] == [("spin+0x4", 132)]
    assert report["notes"] == ["nothing provides missing, which this call did not need"]
