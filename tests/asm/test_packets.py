"""Packets: order, pairing and verdicts against llvm-mc, and where we differ from it on purpose."""

import random
import struct
from dataclasses import replace

import pytest

from hvxdsl.asm import assemble, decode_packet, fits
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.isa import Target
from hvxdsl.isa.instruction import PARSE_ENDLOOP, PARSE_LAST, PARSE_MASK, PARSE_MORE
from tests.asm.support import only_error
from tests.oracles import tool
from tools.differential import golden
from tools.differential.samples import EVERYTHING, random_packet, random_statements
from tools.differential.verdicts import CRASH, Outcome, compare, ours, theirs


def test_packets_give_the_recorded_bytes_and_verdicts():
    rows = golden.read("packets.tsv")
    verdicts = ours([packet for packet, _ in rows], Target())
    given = [verdict.hex() if isinstance(verdict, bytes) else golden.REFUSED for verdict in verdicts]
    assert [row for row, answer in zip(rows, given, strict=True) if answer != row[1]] == []


@pytest.mark.parametrize("arch", [68, 73, 81])
def test_random_packets_agree_with_llvm_mc(arch):
    rng, target = random.Random(arch), replace(EVERYTHING, arch=arch)
    outcomes = compare(tool("llvm-mc-22"), [random_packet(rng, target) for _ in range(2000)], target)
    assert [str(each) for each in outcomes if each.kind == "different"] == []
    assert 800 < sum(each.kind == "same bytes" for each in outcomes) < 1200


@pytest.mark.parametrize(
    ("mine", "other"), [(b"1234", b"1235"), (b"1234", "slot error"), ("too few slots", b"1234")]
)
def test_the_comparison_notices_other_bytes_and_other_verdicts(mine, other):
    assert Outcome("", mine, other).kind == "different"


def test_what_fits_is_a_packet_unless_its_registers_clash():
    rng, program = random.Random(2), tool("llvm-mc-22")
    groups = [random_statements(rng, Target(), rng.randint(2, 4)) for _ in range(1200)]
    alone = iter(ours([statement for group in groups for statement in group], Target()))
    groups = [(group, [next(alone) for _ in group]) for group in groups]
    groups = [(group, codes) for group, codes in groups if all(isinstance(code, bytes) for code in codes)]
    verdicts = theirs(program, [f"{{ {'; '.join(group)} }}" for group, _ in groups], Target())
    outcomes = set()
    for (group, codes), verdict in zip(groups, verdicts, strict=True):
        instructions = [decode_packet(code).instructions[0] for code in codes]
        answer = fits([(each.form, each.extended) for each in instructions])
        if isinstance(verdict, bytes):
            is_paired = len(verdict) < sum(map(len, codes))
            assert answer or is_paired, group
        else:
            assert not answer or "register" in verdict, group
        outcomes.add(answer)
    assert outcomes == {True, False}


def test_the_distance_of_a_new_vector_skips_scalars():
    code = assemble("{ v1.w = vadd(v2.w,v3.w); r5 = add(r6,r7); vmem(r0+#0) = v1.new }").text
    assert code[-4:] == bytes.fromhex("2820c022")[::-1]


@pytest.mark.parametrize(
    ("packet", "words"),
    [
        (
            "{ v0.qf32 = vmpy(v1.sf,v2.sf); v3.qf32 = vmpy(v4.sf,v5.sf) }",
            ["`v0.qf32 = vmpy(v1.sf,v2.sf)`", "`v3.qf32 = vmpy(v4.sf,v5.sf)`", "both multipliers"],
        ),
        (
            "{ v0 = vror(v1,r0); v2 = v3; v4 = vdelta(v5,v6) }",
            ["`v0 = vror(v1,r0)` needs the permute pipe, and `v4 = vdelta"],
        ),
        (
            "{ r0 = asl(r1,#1); r2 = asl(r1,#2); r3 = asl(r1,#3) }",
            ["too few slots", "`r3 = asl(r1,#3)` needs slot 2 or 3"],
        ),
        ("{ if (p0) r0 = memw(r2+#0); r0 = memw(r1+#4) }", ["both write r0"]),
        ("r0 = memw(r0++#4)", ["writes r0 twice"]),
        ("{ v0 = vmem(r0+#0); v1 = vmem(r1+#0) }", ["only one vector load"]),
        ("{ r8 = ##1; r9 = ##2; r10 = #3 }", ["at most four words", "2 extenders"]),
        ("memw(r0+#0) = r1.new", ["nothing in its packet writes r1"]),
        ("if (p0.new) r0 = #1", ["nothing in its packet writes p0"]),
        ("{ r1:0 = combine(r2,r3); memw(r4+#0) = r1.new }", ["scalar pair"]),
        ("{ jumpr r31 }:endloop0", ["last packet of a hardware loop"]),
        ("{ jump 0; if (p0) jump 0 }", ["cannot be the first of two branches"]),
        ("{ trap0(#1); nop }", ["must be alone"]),
        ("{ l2fetch(r0,r1); r2 = memw(r3+#0) }", ["only integer ALU"]),
        ("pc = r0", ["read-only"]),
        ("{ lc0 = r0 }:endloop0", [":endloop0 both write lc0"]),
    ],
)
def test_a_refusal_names_the_instructions_and_the_resource(packet, words):
    message = only_error(packet).message
    assert [word for word in words if word not in message] == []


SILENTLY_WRONG = {
    "memw(r1+#6) = r0": "a multiple of 4",
    "r0 = #0x100000001": "-2147483648..4294967295",
    "r0 = asl(r1,#-1)": "0..31",
    "r0 = memw(#8)": "relative to gp",
    "r0 = memw(gp+#0x100000)": "0..262140",
    "{ r0 = #1; jump 4096 }": "-1024..1020",
    "{ r0 = ##-1; r1 = memw(r2+#0) }": "cannot be decoded",
    "{ r0 = add(r1,##1); r3 = memw(r2+#0) }": "cannot be decoded",
    "{ r0 = add(r29,##4); r3 = memw(r2+#0) }": "cannot be decoded",
    "{ r3:2 = deallocframe(r4):raw; r0 = #1 }": "other registers",
    "v0 = vtmp": "v0..v31",
    "{ if (p0) r0 = #1; if (p1) r0 = #2; if (p0) memw(r1+#0) = r0.new }": "would take the new value",
}
CRASHING = {"{ v3:0.w = vrmpyz(v4.b,r0.b); vmem(r1+#0) = v1.new }": "vector quad", "v0 = hi(v3:2)": "hi"}
FORBIDDEN = {
    "vtmp.w = vgather(r0,m0,v0.w).w": "vtmp.new",
    "r1:0 = vdmpyw(r3:2,r5:4)": "audio feature",
    "{ if (p0) r0 = #1; if (p1) r0 = #2 }": "if both run",
    "vhist": "needs a .tmp load",
    "v0.tmp = vmem(r0+#0)": "nothing in its packet uses",
    "v0.cur = vmem(r0+#0)": "nothing in its packet uses",
    "{ v0.tmp = vmem(r0+#0); v1:0.w += vmpy(v2.h,v3.h) }": "accumulator",
    "{ v0.tmp = vmem(r0++#1); v1 = v0; r0 = #1 }": "both write r0",
    "{ loop0(0,#1); dealloc_return }": "the manual forbids",
    "{ loop0(0,#1); r0 = #1; if (cmp.eq(r0.new,#0)) jump:t 0 }": "the manual forbids",
    "{ loop0(0,#1); p0 = cmp.eq(r0,#0); if (p0.new) jumpr:t r1 }": "the manual forbids",
    "{ usr = r0; r1 = sfadd(r2,r3) }": "also writes usr",
    "upcyclelo = r0": "read-only",
    "{ dealloc_return; memw(r0+#0) = r1 }": "slot 1",
    "{ vmem(r0+#0) = v0; v1 = vmem(r1+#0) }:mem_noshuf": "still goes first",
}


@pytest.mark.parametrize(("packet", "reason"), {**SILENTLY_WRONG, **CRASHING}.items())
def test_what_llvm_mc_gets_wrong_is_refused_with_the_reason(packet, reason):
    assert reason in only_error(packet).message


@pytest.mark.parametrize(("packet", "reason"), FORBIDDEN.items())
def test_what_the_manuals_forbid_gets_a_warning(packet, reason):
    assert any(reason in warning.message for warning in assemble(packet).warnings)


def test_llvm_mc_does_what_our_table_of_differences_says():
    program = tool("llvm-mc-22")
    assert all(isinstance(verdict, bytes) for verdict in theirs(program, list(SILENTLY_WRONG), Target()))
    assert theirs(program, list(CRASHING), Target()) == [CRASH] * len(CRASHING)
    assert {each.kind for each in compare(program, list(FORBIDDEN), Target())} == {"same bytes"}


def test_a_write_of_p3_at_the_end_of_a_pipelined_loop_gets_a_warning():
    text = "{}(body,#4)\nbody: {{ p3 = cmp.eq(r0,#0) }}:endloop0"
    (warning,) = assemble(text.format("p3 = sp1loop0")).warnings
    assert "writes p3" in warning.message and warning.location.line == 2
    assert assemble(text.format("loop0")).warnings == ()


def test_opposite_conditions_and_several_compares_get_no_warning():
    text = "{ if (p0) r0 = #1; if (!p0) r0 = #2 }\n{ p0 = cmp.eq(r0,r1); p0 = cmp.gt(r2,r3) }"
    assert assemble(text + "\n{ v0.tmp = vmem(r0+#0); v0 = vnot(v0) }").warnings == ()


def test_no_packet_that_llvm_mc_made_breaks_a_rule():
    codes = [row[-1] for name in ("packets.tsv", "forms.tsv") for row in golden.read(name)]
    packets = [decode_packet(bytes.fromhex(code)) for code in codes if code != golden.REFUSED]
    assert len(packets) > 5000
    assert [(str(packet), reason) for packet in packets if (reason := broken_rule(packet, 81))] == []


def forced_together(statements, endloop=False):
    """One packet of the statements' words, in their order, whatever the rules say."""
    words = [word for each in statements for (word,) in struct.iter_unpack("<I", assemble(each).text)]
    marks = [PARSE_ENDLOOP if endloop else PARSE_MORE, *[PARSE_MORE] * (len(words) - 2)]
    marks.append(words[-1] & PARSE_MASK and PARSE_LAST)
    marked = [word & ~PARSE_MASK | mark for word, mark in zip(words, marks, strict=True)]
    return decode_packet(struct.pack(f"<{len(words)}I", *marked))


DUPLEX = "{ r0 = memw(r1+#0); r2 = #1 }"


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        (["memw(r5+#0) = r1", "memw(r5+#4) = r2", "memw(r5+#8) = r3"], "only slots 0 and 1"),
        (["r0 = asl(r1,#1)", "r2 = asl(r1,#2)", "r3 = asl(r1,#3)"], "too few slots"),
        (["r0 = memw(r1+#0)", "r2 = asl(r1,#2)"], "out of order: `r2 = asl(r1,#2)` needs slot 2 or 3"),
        (["v0 = vror(v1,r0)", "v4 = vdelta(v5,v6)"], "too few HVX pipes"),
        (["v0 = vmem(r0+#0)", "v1 = vmem(r1+#0)"], "only one vector load"),
        (["r8 = #1", "r9:8 = combine(r1,r2)"], "both write r8"),
        (["r2 = #5", DUPLEX], "both write r2"),
        (["r8 = memw(r9+#0)", DUPLEX], "no other memory access"),
        (["r8 = #1", "r9 = #1", "r10 = #1", DUPLEX], "at most four instructions"),
        (["trap0(#1)", "nop"], "must be alone"),
        (["jump 0", "if (p0) jump 0"], "cannot be the first of two branches"),
    ],
)
def test_a_decoded_packet_is_held_to_the_rules(statements, reason):
    assert reason in broken_rule(forced_together(statements))


def test_the_end_of_a_decoded_loop_is_held_to_the_rules():
    for statement, reason in (
        ("jumpr r31", "last packet of a hardware loop"),
        ("lc0 = r0", "both write lc0"),
    ):
        assert broken_rule(forced_together([statement, "nop"])) is None
        assert reason in broken_rule(forced_together([statement, "nop"], endloop=True))
