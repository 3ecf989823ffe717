"""What the assembler says of bad text, what it forgives, and its limits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvxdsl.asm import AssemblyError, assemble
from hvxdsl.asm.objects.expression import MAX_EXPRESSION_DEPTH
from hvxdsl.asm.objects.section import MAX_SECTION_BYTES
from hvxdsl.asm.text.reader import MAX_DEPTH, MAX_REPEATS
from hvxdsl.elf.object_writer import write_object
from hvxdsl.errors import HvxError
from hvxdsl.isa import Target
from tests.asm.support import errors, only_error
from tools.differential import golden

CASES = list(golden.cases().values())


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("v0 = vmem(r0++#4)", 15, "post-increment is 4, but must be -4..3"),
        ("v0 = vmem(r0+#8)", 14, "-8..7"),
        ("v0 = valign(v1,v2,r8)", 19, "is r8, but must be r0..r7"),
        ("v2:1 = vcombine(v3,v4)", 1, "is v2:1, but must be v1:0..v31:30"),
        ("r32 = #1", 1, "is r32, but must be r0..r31"),
        ("r0 = add(r1,v2)", 13, "is v2, but must be r0..r31"),
        ("r0 = sub(r1,#2)", 13, "is #2, but must be r0..r31"),
        ("r0 = add(r1,5)", 13, "needs a #"),
        ("r0 = ad(r1,r2)", 6, "Did you mean `add`"),
        ("V0.W = VAD(V1.W,V2.W)", 8, "`vadd`"),
        ("rr0 = r1", 1, "rr0"),
        ("v0.cur = vmem(r0)", 1, "`Vd.cur = vmem(Rt+#i)`"),
        ("if (p0.new) jump x", 1, "jump:nt"),
        ("r0 = or(r1,and(r2,#3))", 16, "is r0, so this must be too"),
        ("r0 = asl(r1,##1)", 13, "takes no extender"),
        ("r0 = asl(r1,#later)", 13, "must be a constant"),
        ("r0 = #lo(symbol)", 6, "ignore lo()"),
        ("r0 = #(1+", 10, "incomplete"),
        ("r0 = #1/0", 6, "division by zero"),
        ("r0 = #x@FOO", 6, "no variant"),
        ("r0 = #1.5", 7, "no integer"),
        ("r0 =\u00a0#1", 5, "U+00A0"),
        ("jump 1b", 6, "there is none"),
        ("  jump .Lnowhere", 3, "not defined"),
        ("v0.sf = vadd(v1.sf,v2.sf)", 1, "Vd.qf32 = vadd(Vu.sf,Vv.sf)"),
        ("v0.qf32 = vabs(v1.sf)", 1, "needs v81"),
        ("{ nop", 1, "no closing }"),
        ("nop }", 5, "closes no packet"),
        ("{ nop }:endloop2", 7, "no packet option"),
        (":endloop0", 1, "on the same line"),
        ("nop /* never ends", 5, "no closing */"),
        ("x: x: nop", 4, "already defined"),
        (".wrod 1", 1, "Did you mean .word"),
        (".byte 256", 1, "-128..255"),
        ('.ascii "open', 8, "no closing quote"),
        (".align 3", 1, "power of 2"),
        (".set a, a + 1; .word a", 16, "in terms of itself"),
        (".word a + b", 1, "no relocation can express"),
        (".bss; .word 1", None, "only zeros"),
        (".macro m", 1, "no .endm"),
        (".if 1", 1, "no .endif"),
        (".endr", 1, "nothing to end"),
        ('.include "absent.s"', 1, "cannot find"),
        ('.error "stop here"', 1, "stop here"),
        ("if (r0!=#0) jump:nt x; .space 20000; x:", 1, "takes no extender"),
        ("{ r8=#1; r9=#1; r10=#1; loop0(x,#1) }; .space 400; x:", 1, "no room for an extender"),
        ("loop0(#x,#1); .space 400; x:", 1, "Drop the #"),
    ],
)
def test_an_error_gives_its_place_and_its_cause(text, column, words):
    error = errors(f"nop\n{text}\n", name="k.s")[0]
    assert words in f"{error.message}\n{error.hint}"
    if column is not None:
        assert str(error).startswith(f"k.s:2:{column}: error: ")


def test_one_run_reports_every_error_and_no_echo_of_one():
    text = "r0 = ad(r1,r2)\n{ r1 = #(\n  memw(r0+#0) = r1.new\n  r99 = #0 }\n"
    text += "{ r0 = #1; r0 = #2 }\n.byte 300\njump .Lx\n"
    assert [each.location.line for each in errors(text)] == [1, 2, 4, 5, 6, 7]


def test_an_error_shows_its_line_and_the_macro_call():
    text = ".macro shift n\n\tr0 = asl(r0,#\\n)\n.endm\nshift 1\n  shift 99\n"
    assert str(only_error(text)).splitlines() == [
        "<text>:2:14: error: #i of `Rd = asl(Rs,#i)` is 99, but must be 0..31",
        "    r0 = asl(r0,#99)",
        "                ^",
        "<text>:5:3: note: in this macro call",
    ]


def test_a_form_is_refused_even_after_its_shape_has_been_read_quickly():
    text = (
        "v0 = vmem(r0++#3)\n" * 3
        + "v0 = vmem(r0++#4)\nv0 = vmem(r0++#-5)\nv0 = vmem(r0++##1)\nv32 = vmem(r0++#1)"
    )
    assert [each.location.line for each in errors(text)] == [4, 5, 6, 7]


def test_terminal_escapes_in_the_source_are_not_shown():
    assert "\x1b" not in str(only_error("r0 = \x1b[2J"))


def test_a_misaligned_packet_gets_a_warning():
    (warning,) = assemble(".byte 1\nnop\nnop").warnings
    assert "no multiple of 4" in warning.message and warning.location.line == 2


PROGRAM = """\
.text
.globl F
.type F,@function
F: { r0 = add(r1,#0x1f) // a comment
  v1:0.w = vmpy(v2.h,r3.h) }:endloop0
.rept 2
if (!p0) jump:nt F
.endr
.word 1, F@GOT
"""


@pytest.mark.parametrize(
    "text",
    [
        PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.replace("\n", "\r"),
        PROGRAM.encode("utf-8-sig"),
        PROGRAM.encode("utf-16"),
        PROGRAM.replace(" ", "\t"),
        PROGRAM.replace(" ", "   ").replace(",", " , ").replace("\n", " \n\n  "),
        PROGRAM.upper(),
        PROGRAM.replace("a comment", "café 注释 \u2028 nop"),
        PROGRAM.replace("a comment", "café").encode("latin-1"),
        PROGRAM.rstrip(),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "tabs", "spaces", "upper", "non-ascii", "latin-1", "no-last-newline"],
)
def test_the_way_a_file_is_saved_changes_nothing(text):
    assert write_object(assemble(text)) == write_object(assemble(PROGRAM))


def chain(depth):
    macros = "".join(f".macro m{level}\nm{level + 1}\n.endm\n" for level in range(1, depth))
    return f"{macros}.macro m{depth}\nnop\n.endm\nm1"


def nested(depth):
    return f"r0 = #{'(' * depth}1{')' * depth}"


@pytest.mark.parametrize(
    ("within", "beyond", "limit"),
    [
        (chain(MAX_DEPTH), chain(MAX_DEPTH + 1), MAX_DEPTH),
        (nested(MAX_EXPRESSION_DEPTH), nested(MAX_EXPRESSION_DEPTH + 1), MAX_EXPRESSION_DEPTH),
        (
            ".word x" + "+1" * MAX_EXPRESSION_DEPTH,
            ".word x" + "+1" * (MAX_EXPRESSION_DEPTH + 1),
            MAX_EXPRESSION_DEPTH,
        ),
        (".rept 1000\n.endr", f".rept {MAX_REPEATS + 1}\n.endr", MAX_REPEATS),
        (".rept 30\n.rept 30\n.endr\n.endr", ".rept 1001\n.rept 1000\nnop\n.endr\n.endr", MAX_REPEATS),
        (".space 1000000", f"nop\n.space {MAX_SECTION_BYTES}", MAX_SECTION_BYTES),
        (".fill 10,8,0", ".fill 0x7fffffffffffffff,8,0", MAX_SECTION_BYTES),
        (".org 100", ".org 0x7fffffff", MAX_SECTION_BYTES),
        ("nop", ".macro m\nm\nm\n.endm\nm", MAX_DEPTH),
        ("nop", ".macro m a\nm \\a\\a\\a\\a\\a\\a\\a\\a\n.endm\nm xxxxxxxx", 1 << 26),
        (
            "nop",
            "".join(f".set v{n}_, v{n + 1}_+1\n" for n in range(1000)) + ".word v0_",
            MAX_EXPRESSION_DEPTH,
        ),
    ],
    ids=range(11),
)
def test_input_past_a_limit_ends_the_run(within, beyond, limit):
    assemble(within)
    assert f"{limit:,}" in errors(beyond + "\n.word 1")[0].message


def test_variables_that_double_do_not_take_exponential_time():
    text = "".join(f".set d{n}, d{n + 1} + d{n + 1}\n" for n in range(40)) + ".quad d0\n.set d40, 1"
    assert assemble(text).text == (2**40).to_bytes(8, "little")


def survives(text):
    try:
        write_object(assemble(text, Target(81, ieee_fp=True)))
    except HvxError as error:
        assert isinstance(error, AssemblyError) and str(error)


@settings(max_examples=300)
@given(st.text(st.characters()) | st.binary())
def test_any_text_gives_an_object_or_an_hvx_error(text):
    survives(text)


@st.composite
def damaged_programs(draw):
    lines = draw(st.sampled_from([case for case in CASES if "9000000" not in case])).splitlines()
    lines += draw(st.sampled_from(CASES)).splitlines()[:2]
    text = "\n".join(lines)
    scraps = st.sampled_from(
        [*"{}();:,#\"\\'@.-=\n ", "", "##", "r0", "-1", "0", "99999999999", ".new", "x", "1f", "/*"]
    )
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(scraps) + text[start + draw(st.integers(0, 3)) :]
    return text


@settings(max_examples=1000)
@given(damaged_programs())
def test_a_damaged_program_gives_an_object_or_an_hvx_error(text):
    survives(text)
