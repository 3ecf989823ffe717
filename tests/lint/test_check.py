"""`hvx check` finds each planted fault, and nothing in good libraries."""

import json
import subprocess

import pytest

from hvxdsl.asm import assemble
from hvxdsl.elf.object_link import link_shared
from hvxdsl.elf.shared import SharedObject
from hvxdsl.encoders import hvx as encoders
from hvxdsl.isa import Target
from hvxdsl.lint import check_library
from hvxdsl.skel import Options
from tests.cli.running import hvx, refusal
from tests.oracles import tool
from tests.skel.bodies import doubling, sharing

PHONE_LAYOUT = ["-z", "separate-loadable-segments", "-z", "max-page-size=4096", "--hash-style=sysv"]
ENTRY = ".globl k_skel_handle_invoke; .type k_skel_handle_invoke,@function; k_skel_handle_invoke:\n"
MULTIPLY = "v0.qf32 = vmpy(v1.sf,v2.sf)"


@pytest.fixture
def foreign(tmp_path):
    """Builds a library with clang and lld, from a function's assembly or from C."""

    def build(source, *, language="assembler", flags=PHONE_LAYOUT, arch=73):
        text = source if language == "c" else f"{ENTRY}{source}\njumpr r31\n"
        clang = [
            tool("clang-22"),
            "--target=hexagon",
            f"-mv{arch}",
            "-mhvx",
            "-mhvx-ieee-fp",
            "-O2",
            "-fPIC",
            "-w",
        ]
        subprocess.run(
            [*clang, "-c", "-x", language, "-", "-o", "k.o"], input=text.encode(), cwd=tmp_path, check=True
        )
        subprocess.run([tool("ld.lld-22"), "-shared", *flags, "k.o", "-o", "k.so"], cwd=tmp_path, check=True)
        return (tmp_path / "k.so").read_bytes()

    return build


def kinds(content, target=None, entry=None):
    return [finding.kind for finding in check_library(SharedObject(content), target or Target(), entry)]


def without_sections(content):
    """As the SDK ships them."""
    return content[:32] + bytes(4) + content[36:48] + bytes(4) + content[52:]


@pytest.mark.parametrize("library", [doubling(33, 77), sharing(4, power="turbo")], ids=repr)
def test_our_own_libraries_are_clean(library):
    assert kinds(bytes(library)) == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("v0.sf = vadd(v1.sf,v2.sf)", ["ieee-fp"]),
        ("v0.sf = vmax(v1.sf,v2.sf)", []),
        ("r1:0 = s31:30", ["privileged"]),
        ("r0 = ssr", ["privileged"]),
        ("tlbw(r1:0,r2)", ["privileged"]),
        ("r1:0 = c31:30; r1:0 = c15:14; l2fetch(r0,r1); dcfetch(r0)", []),
        (f"{MULTIPLY}; vmem(r0) = v0", ["qfloat"]),
        (f"{{ {MULTIPLY}; vmem(r0+#0) = v0.new }}", ["qfloat"]),
        (f"{{ {MULTIPLY}; vmem(r0+#0) = v0 }}", []),
        (f"{MULTIPLY}; v3 = vror(v0,r1)", ["qfloat"]),
        ("v1:0.qf32 = vmpy(v2.hf,v3.hf); v3 = valign(v1,v4,r1)", ["qfloat"]),
        (f"{MULTIPLY}; v0 = #0; vmem(r0) = v0", []),
        (f"{MULTIPLY}; v0.sf = v0.qf32; vmem(r0) = v0", []),
        (f"{MULTIPLY}; {{ v0.tmp = vmem(r0+#0); v1.w = vadd(v0.w,v0.w) }}", []),
        (f"{MULTIPLY}; {{ v0.tmp = vmem(r0+#0); v1.w = vadd(v0.w,v0.w) }}; vmem(r0) = v0", ["qfloat"]),
        (f"{MULTIPLY}; if (p0) jump 1f; v0.sf = v0.qf32; 1: vmem(r0) = v0", ["qfloat"]),
        (f"{MULTIPLY}; jumpr r31; vmem(r0) = v0", []),
        (f"loop0(1f,#4); 1: vmem(r0) = v0; {{ {MULTIPLY} }}:endloop0", ["qfloat"]),
        ("allocframe(#4096); dealloc_return", []),
        ("allocframe(#4104); dealloc_return", ["frame"]),
        ("allocframe(#2048); r29 = add(r29,#-3000); dealloc_return", ["frame"]),
        (".word 0xa1854100, 0xa1854201, 0xa185c302", ["illegal-packet"]),
        ("call 1f; jumpr r31; 1: .word 0x78004025, 0x7800c045", ["illegal-packet"]),
        ("nop; .word 0xffffffff", ["undecodable"]),
        ("jumpr r31; .word 0xffffffff, 0x3f800000", []),
        ("jumpr r2; .Lcase: v0.sf = vmpy(v1.sf,v2.sf)", ["ieee-fp"]),
        ("call memcpy@PLT; call expf@PLT; call qurt_thread_create@PLT; call __hexagon_divsi3@PLT", []),
        ("call qurt_pmu_get@PLT", ["import"]),
        ("call qurt_futex_wait@PLT; call qurt_hvx_get_units@PLT; call qurt_hvx_lock@PLT", []),
        ("call __wrap_malloc@PLT; call __wrap_memalign@PLT; call __wrap_free@PLT; call HAP_mmap2@PLT", []),
        ("call __wrap_memcpy@PLT", ["import"]),
        (".weak malloc; call malloc@PLT", []),
        ("call my_own_helper@PLT", ["import"]),
        (".weak qurt_pmu_get; call qurt_pmu_get@PLT", []),
    ],
)
def test_a_foreign_library_with_or_without_sections(foreign, source, expected):
    content = foreign(source)
    assert kinds(content) == kinds(without_sections(content)) == expected


BOTH = "{ if (p0) r5 = #3; if (p1) r5 = #4 }"


def own(text, name="k_skel_handle_invoke"):
    return link_shared(assemble(f".globl {name}\n{name}:\n{text}\njumpr r31\n"), "k.so")


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        (f"{{ p0 = cmp.eq(r0,r0); p1 = cmp.eq(r0,r0) }}; {BOTH}", True),
        (f"r1 = #-5; p0 = cmp.gtu(r1,#9); p1 = !cmp.gt(r1,#9); loop0(1f,#3); 1: {BOTH}:endloop0", True),
        (f"r1 = #255; p0 = r1; if (p2) jump 1f; r1 = #0; 1: p1 = p0; {BOTH}", True),
        (f"p0 = cmp.gt(r0,r1); p1 = cmp.gt(r0,r1); {BOTH}", True),
        ("{ p1 = not(p0); if (p0) r5 = #3; if (!p1.new) r5 = #4 }", True),
        ("{ p0 = not(p0); if (p0) r5 = #3; if (!p0.new) r5 = #4 }", True),
        (BOTH, False),
        (f"p0 = cmp.eq(r0,#1); p1 = cmp.eq(r0,#2); {BOTH}", False),
        (f"p0 = cmp.gt(r0,r1); r1 = add(r1,#9); p1 = cmp.gt(r0,r1); {BOTH}", False),
        (f"p0 = cmp.gt(r0,r0); p1 = p0; {BOTH}", False),
        (f"p1 = not(p0); {BOTH}", False),
        (f"p0 = cmp.eq(r0,r0); p1 = p0; call 1f; {BOTH}; 1:", False),
        (f"p0 = cmp.eq(r0,r0); p1 = p0; if (p2) jump 1f; p1 = cmp.eq(r3,#0); 1: p0 = p3; {BOTH}", False),
        ("{ if (p0) r5 = #3; if (!p0) r5 = #4 }", False),
    ],
)
def test_conditional_writes_are_found_where_they_must_coincide(text, is_found):
    assert kinds(own(text)) == ["double-write"] * is_found


def test_an_interface_without_a_handle_has_an_entry_point_too():
    assert kinds(own("nop", "k_skel_invoke")) == []
    assert kinds(own("r0 = ssr", "k_skel_invoke")) == ["privileged"]
    assert kinds(own("nop", "k_invoke")) == ["export"]


def test_what_no_firmware_exports_is_an_error(foreign):
    names = "malloc calloc realloc free memalign qurt_sem_up HAP_malloc HAP_power_destroy usleep strnlen"
    names = [*names.split(), "qurt_anysignal_wait", "pthread_barrier_wait", "HAP_mmap2"]
    library = SharedObject(foreign("\n".join(f"call {name}@PLT" for name in names), arch=68))
    findings = {each.message.split()[2].strip(","): each for each in check_library(library, Target(68))}
    assert {name: each.severity for name, each in findings.items()} == dict.fromkeys(names, "error")
    assert "--wrap=free" in findings["free"].consequence


def test_an_instruction_is_too_new_only_for_an_older_target(foreign):
    content = foreign("v0.qf32 = vabs(v1.sf)", arch=81)
    assert kinds(content) == ["flags", "too-new"]
    assert kinds(content, Target(81)) == []


def test_a_layout_that_is_not_known_to_load(foreign):
    assert set(kinds(foreign("nop", flags=["--hash-style=sysv"]))) == {"layout"}
    (finding,) = check_library(
        SharedObject(foreign("nop", flags=[*PHONE_LAYOUT, "--hash-style=gnu"])), Target()
    )
    assert "DT_HASH" in finding.message


def test_compiled_c_with_a_missing_entry_and_a_large_frame(foreign):
    source = """
        static const float table[64] = {1.5f, -3.25f, 1e-7f, 8e20f};
        __attribute__((noinline)) static int fill(volatile char *p, int n) { return p[n] = table[n]; }
        int entry(int n) { volatile char large[20000]; return fill(large, n) + 1; }
    """
    content = foreign(source, language="c")
    assert kinds(content) == ["export", "frame"]
    assert kinds(content, entry="entry") == ["frame"]


def test_the_command_says_what_would_happen_and_exits_with_1(tmp_path):
    path = tmp_path / "k.so"
    doubling(options=Options(Target(ieee_fp=True)), operation=encoders.Vsf_vadd_VsfVsf).save(path)
    text = hvx("check", path, status=1).stdout
    assert "`v0.sf = vadd(v0.sf,v0.sf)`" in text
    assert "On the phone: most chips, SM8550 among them, give zeros" in text
    assert [finding["kind"] for finding in json.loads(hvx("check", path, "--json", status=1).stdout)] == [
        "ieee-fp"
    ]
    assert "no findings" in hvx("check", path, "--ieee-fp").stdout
    path.write_bytes(path.read_bytes()[:6000])
    assert "truncated" in refusal("check", path)
