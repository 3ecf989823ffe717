"""Whole static programs: against QEMU, on other hosts' vector extensions, and through `hvx sim`."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from hvxdsl.cli import main
from hvxdsl.sim import linux, run_program
from hvxdsl.sim.engine import optimiser
from tests.oracles import tool
from tests.sim.guest import BENCHMARK_PROGRAMS, PROGRAMS, TIERS, compile_program, fault

INPUT = np.random.default_rng(5).bytes(1500)
NAMES = "mixed vectorised scalar_loops scalar_calls hashing sorting pointers machine floating"
SOURCES = [*(PROGRAMS / f"{name}.c" for name in NAMES.split()), *sorted(BENCHMARK_PROGRAMS.glob("*.c"))]
SOON_COMPILED = optimiser.Thresholds(5000, 5, 20)


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_a_c_program_agrees_with_qemu_in_every_tier(source, level, tmp_path, monkeypatch):
    flags = ["-mv73", level, "-DREPEAT=3", *["-fvectorize"] * (source.stem == "vectorised")]
    program = compile_program(source, tmp_path / "program", *flags)
    expected = subprocess.run([tool("qemu-hexagon-10"), program], input=INPUT, capture_output=True)
    assert expected.stdout and not expected.stderr
    results = []
    for thresholds in (TIERS["handlers"], *[SOON_COMPILED] * (level == "-O3")):
        monkeypatch.setattr(optimiser, "THRESHOLDS", thresholds)
        results.append(run_program(program, stdin=INPUT))
    assert (results[0].status, results[0].stdout) == (expected.returncode, expected.stdout)
    assert all(result == results[0] for result in results)


def program_of(body, folder, *flags):
    source = folder / "program.c"
    source.write_text(f'#include "bare.h"\n{body}\n')
    return compile_program(source, folder / "program", "-mv73", "-O1", *flags)


def hvx_sim(*arguments, **environment):
    command = [sys.executable, "-m", "hvxdsl", "sim", *arguments]
    return subprocess.run(command, capture_output=True, env={**os.environ, **environment})


EVERY_UNIT = """
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>
HVX_Vector v[4];
int main(void) {
  fill_randomly(v, sizeof v);
  for (int i = 0; i < 300000; i++) {
    v[0] = Q6_Vsf_equals_Vqf32(Q6_Vqf32_vadd_Vqf32Vsf(Q6_Vqf32_vmpy_VsfVsf(v[1], v[2]), v[3]));
    v[1] = Q6_Vw_vrmpyacc_VwVubRb(v[1], Q6_V_vdelta_VV(v[0], v[2]), next_random());
    v[2] = Q6_Vb_vlut32or_VbVbVbR(Q6_Vh_vasr_VwVwR_rnd_sat(v[1], v[0], i), v[1], v[3], i);
    v[3] = Q6_Vh_vadd_VhVh_sat(Q6_Vhf_equals_Wqf32(Q6_Wqf32_vmpy_VhfVhf(v[1], v[2])), Q6_V_vror_VR(v[1], i));
    *(float *)v = __builtin_fmaf(*(float *)&v[1], *(float *)&v[2], i);
    v[1] = Q6_V_vxor_VV(v[1], v[0]);
  }
  print_hex(checksum(v, sizeof v));
  return 0;
}"""


def test_results_do_not_depend_on_the_hosts_vector_extensions(tmp_path):
    program = program_of(EVERY_UNIT, tmp_path)
    native = hvx_sim("--stats", program)
    assert native.returncode == 0 and len(native.stdout) == 9
    for cpu in ("generic", "x86-64-v3") if platform.machine() == "x86_64" else ("generic",):
        other = hvx_sim("--stats", program, HVXDSL_HOST_CPU=cpu)
        if b"this computer can run" not in other.stderr:
            assert (other.stdout, other.stderr) == (native.stdout, native.stderr)


def test_a_damaged_or_unusable_cache_is_ignored(tmp_path):
    program = program_of(EVERY_UNIT.replace("300000", "3").replace("return 0", "return 3"), tmp_path)
    cache = tmp_path / "cache"
    first = hvx_sim(program, HVXDSL_CACHE=str(cache))
    entries = sorted(path for path in cache.rglob("*") if path.is_file())
    contents = [entry.read_bytes() for entry in entries]
    assert first.returncode == 3 and len(entries) > 5
    for index, (entry, content) in enumerate(zip(entries, contents, strict=True)):
        flipped = content[:100] + bytes([content[100] ^ 1]) + content[101:]
        entry.write_bytes([b"", content[:200], flipped, contents[index - 1]][index % 4])
    for folder in (cache, program):
        again = hvx_sim(program, HVXDSL_CACHE=str(folder))
        assert (again.returncode, again.stdout, again.stderr) == (3, first.stdout, b"")
    assert [entry.read_bytes() for entry in entries] == contents


def test_the_command_runs_with_its_standard_streams_closed(tmp_path):
    program = program_of("int main(void) { print_hex(1); return 3; }", tmp_path)
    command = ["sh", "-c", '"$@" <&- >&-', "sh", sys.executable, "-m", "hvxdsl", "sim", program]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (3, b"")


UNALIGNED = """
_Alignas(128) int data[64] = {41, [31] = 9};
int main(void) {
  int first;
  __asm__ volatile("v0 = vmem(%1+#0)\\n%0 = vextract(v0,%2)" : "=r"(first) : "r"(data + 31), "r"(0) : "v0");
  return first;
}"""


def test_the_command_follows_the_hardware_on_alignment_unless_strict(tmp_path):
    program = str(program_of(UNALIGNED, tmp_path))
    assert CliRunner().invoke(main, ["sim", program]).exit_code == 41
    strict = CliRunner().invoke(main, ["sim", "--strict", program])
    assert strict.exit_code == 1 and "unaligned by 124" in strict.output and "+0x" in strict.output
    traced = CliRunner().invoke(main, ["sim", "--trace", "--budget", "2", program])
    assert traced.exit_code == 1 and traced.output.count(" t1 0x") == 2 and "budget" in traced.output


def test_the_command_refuses_other_files_in_one_line(tmp_path):
    program = program_of(UNALIGNED, tmp_path).read_bytes()
    for content in (
        b"",
        b"text",
        program[:40],
        program[:100],
        program[:300],
        program[:18] + b"\x3e" + program[19:],
    ):
        (tmp_path / "bad").write_bytes(content)
        result = CliRunner().invoke(main, ["sim", str(tmp_path / "bad")])
        assert result.exit_code == 1 and result.output.startswith("hvx: ") and result.output.count("\n") == 1


def test_arguments_the_heap_and_code_that_a_program_writes(tmp_path):
    body = """
    static long map(long bytes, long protection) {
      register long flags __asm__("r3") = 0x22, r0 __asm__("r0") = 0, r1 __asm__("r1") = bytes;
      register long r2 __asm__("r2") = protection, r6 __asm__("r6") = 222;
      __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2), "r"(flags) : "memory");
      return r0;
    }
    int main(void) {
      char *heap = (char *)system_call(214, 0, 0, 0);
      print_hex(system_call(214, (long)heap + 9000, 0, 0) - (long)heap + heap[8999]);
      volatile uint32_t *code = (uint32_t *)map(4096, 7);
      for (int n = 1; n < 3; n++) {
        code[0] = 0x7800c000 | n << 5, code[1] = 0x529fc000;  // r0 = #n; jumpr r31
        __asm__ volatile("icinva(%0)" :: "r"(code) : "memory");
        print_hex(((int (*)(void))code)());
      }
      print_hex(system_call(64, 9, (long)heap, 1));
      return system_call(56, 0, 0, 0);
    }"""
    result = CliRunner().invoke(main, ["sim", str(program_of(body, tmp_path))])
    assert result.output.split()[:4] == ["00002328", "00000001", "00000002", "fffffff7"]
    assert "system call 56 is not modelled" in result.output

    source = tmp_path / "echo.s"
    source.write_text(
        ".globl _start\n_start: r1 = memw(sp+#8)\nr0 = #1\nr2 = #5\nr6 = #64\ntrap0(#1)\n"
        "r0 = memw(sp)\nr6 = #94\ntrap0(#1)\n"
    )
    echo = run_program(compile_program(source, tmp_path / "echo", "-w"), ["hello", "there"])
    assert (echo.status, echo.stdout, echo.packets) == (3, b"hello", 8)


def test_endless_recursion_overflows_a_programs_stack(tmp_path):
    with fault("stack-overflow"):
        run_program(
            program_of("int main(void) { volatile int x[99]; x[0] = main(); return x[1]; }", tmp_path)
        )


@pytest.mark.parametrize(
    ("access", "kind"),
    [("*(volatile int *)at", "out-of-bounds"), ("*(volatile int *)(at + (i >> 21))", "misaligned")],
)
def test_a_programs_hot_loop_is_still_checked(access, kind, tmp_path):
    body = f"""static _Alignas(4) char data[{(4 << 21) + 64}];
    int main(void) {{ char *at = data; for (int i = 0;; i++, at += 4) {access} = i; }}"""
    with fault(kind):
        run_program(program_of(body, tmp_path))


def test_code_too_large_for_one_region_runs_alike_as_many_chained_ones(tmp_path, monkeypatch):
    program = compile_program(PROGRAMS / "machine.c", tmp_path / "program", "-mv73", "-O2", "-DREPEAT=3")
    results = []
    for break_even in (10**12, 20):
        monkeypatch.setattr(optimiser, "THRESHOLDS", optimiser.Thresholds(5000, 64, break_even, 8))
        results.append(run_program(program))
    assert results[0].stdout == subprocess.check_output([tool("qemu-hexagon-10"), program])
    assert results[0] == results[1]


def test_an_extended_field_may_hold_more_than_six_bits(tmp_path):
    """ld.lld fills all eight bits of this one, and musl's start-up code has it."""
    body = """
    _Alignas(256) const char data[256] = {[200] = 7};
    int main(void) {
      unsigned long long pair;
      __asm__("%0 = combine(##data+200,%1)" : "=r"(pair) : "r"(0));
      return *(const char *)(unsigned)(pair >> 32);
    }"""
    program = program_of(body, tmp_path)
    assert run_program(program).status == subprocess.run([tool("qemu-hexagon-10"), program]).returncode == 7


def test_what_a_c_library_asks_of_linux(tmp_path):
    body = """
    __attribute__((used)) static void begin(uint32_t *stack) {
      uint32_t *auxiliary = stack + stack[0] + 2, found[6] = {0};
      while (*auxiliary++) {}
      for (; *auxiliary; auxiliary += 2) if (*auxiliary < 6) found[*auxiliary] = auxiliary[1];
      print_hex(checksum((void *)found[3], found[4] * found[5]));
      char first[5], second[2000];
      uint32_t pieces[] = {(uint32_t)first, 5, 0, 0, (uint32_t)second, 2000};
      print_hex(pieces[5] = system_call(65, 0, (long)pieces, 3) - 5);
      print_hex(system_call(66, 1, (long)pieces, 3));
      print_hex(system_call(66, 1, (long)pieces, 5000));
      uint64_t then[2], now[2];
      system_call(403, 1, (long)then, 0), fill_randomly(second, 2000), system_call(403, 1, (long)now, 0);
      print_hex((now[0] << 32 | now[1]) > (then[0] << 32 | then[1]));
      system_call(130, system_call(178, 0, 0, 0), 15 * (stack[0] > 1), 0);
      system_call(94, 0, 0, 0);
    }
    __asm__(".globl enter\\nenter: { r0 = r29; jump begin }");
    int main(void) { return 1; }"""
    program = program_of(body, tmp_path, "-Wl,-e,enter")
    expected = subprocess.run([tool("qemu-hexagon-10"), program], input=INPUT, capture_output=True)
    assert run_program(program, stdin=INPUT).stdout == expected.stdout and INPUT in expected.stdout
    with fault("abort", "signal 15"):
        run_program(program, ["give up"], stdin=INPUT)


def test_endless_output_is_stopped_before_it_fills_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(linux, "_MOST_KEPT_OUTPUT", 1000)
    with fault("budget", "1,000 bytes of output"):
        run_program(program_of("int main(void) { for (;;) print_hex(1); }", tmp_path))
