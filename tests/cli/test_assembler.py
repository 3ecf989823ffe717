"""`hvx asm`, `hvx dis` and `hvx diff`."""

import subprocess
import sys

import pytest

from hvxdsl.asm import assemble
from hvxdsl.elf.object_writer import write_object
from tests.cli.running import hvx, refusal
from tests.oracles import tool

PROGRAM = ".globl f\nf: r0 = #1\n{ v0.w = vadd(v1.w,v2.w); r5 = add(r6,#7) }\njumpr lr\n"


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.s").write_text(PROGRAM)
    return tmp_path / "f.s"


@pytest.mark.parametrize("name", ["f.o", "f.so", "f.bin"])
def test_each_form_disassembles_to_the_same_code(source, name):
    hvx("asm", source, "-o", name)
    text = hvx("dis", name).stdout
    assert "v0.w = vadd(v1.w,v2.w)" in text
    assert assemble(text).text == assemble(PROGRAM).text


def test_the_target_options_gate_forms_and_an_object_remembers_its_architecture(source):
    source.write_text("v0.qf32 = vabs(v1.sf)\nv0.sf = vadd(v1.sf,v2.sf)\n")
    said = hvx("asm", source, "-o", "f.o", status=1).stderr
    assert "--arch v81" in said and "--ieee-fp" in said and not source.with_suffix(".o").exists()
    hvx("asm", source, "-o", "f.o", "--arch", "v81", "--ieee-fp")
    hvx("dis", "f.o", "--ieee-fp", "-o", "again.s")
    assert ".word" not in source.with_name("again.s").read_text()


def test_warnings_go_to_standard_error_and_may_be_fatal(source):
    source.write_text("vhist\ncall elsewhere\n.data\n.word 1\n")
    said = hvx("asm", source, "-o", "f.bin").stderr
    assert (
        "f.s:1:1: warning: `vhist`" in said
        and "where a linker would put elsewhere" in said
        and "not .data" in said
    )
    hvx("asm", source, "-o", "f.o", "--fatal-warnings", status=1)
    assert not source.with_suffix(".o").exists()


def test_bad_files_get_one_line(source):
    source.with_name("cut.o").write_bytes(write_object(assemble(PROGRAM))[:100])
    assert "cannot read absent.s" in refusal("asm", "absent.s", "-o", "f.o")
    assert "suffix must be one of .o, .so, .bin" in refusal("asm", source, "-o", "f.exe")
    assert "cut.o is damaged" in refusal("dis", "cut.o")
    hvx("asm", source, "-o", "f.o", "--defsym", "X=oops", status=2)
    hvx("dis", "cut.o", "--arch", "v60", status=2)
    hvx("diff", status=2)


def test_help_loads_neither_the_table_nor_llvmlite():
    script = "import sys\nfrom hvxdsl.cli import main\n"
    script += "main(['--help'], standalone_mode=False)\nprint(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "hvxdsl.cli" in loaded and not {"llvmlite", "hvxdsl.isa", "numpy", "lark"} & set(loaded)


def fake_assembler(path, version, text):
    """A program that answers any input with our object for `text`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#!{sys.executable}\nimport sys\nif '--version' in sys.argv:\n    print({version!r})\nelse:\n"
        f"    open(sys.argv[sys.argv.index('-o') + 1], 'wb').write({write_object(assemble(text))!r})\n"
    )
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "v2.w",
            "v3.w",
            [
                "packet at 0x4, from",
                "f.s:3:1",
                "1c42c100",
                "1c43c100",
                "Vv of `Vd.w = vadd(Vu.w,Vv.w)`",
                "ours is v2, theirs is v3",
            ],
        ),
        ("vadd", "vsub", ["the opcode of instruction 2: ours is V6_vaddw, theirs is V6_vsubw"]),
        (" }", " }:endloop0", ["the parse bits"]),
        ("jumpr lr", "", ["ours has 16 bytes, theirs 12"]),
        (".globl", ".weak", ["the symbols differ", "f: global", "f: weak"]),
        ("lr\n", "lr\n.data", ["the sections differ", ".data"]),
    ],
)
def test_diff_shows_the_first_difference(source, old, new, words):
    program = fake_assembler(source.with_name("other-mc"), "Other version 1.2", PROGRAM.replace(old, new))
    said = hvx("diff", source, "--assembler", program, status=1).stdout
    assert [word for word in ["other-mc (Other version 1.2)", *words] if word not in said] == []


def test_diff_notices_a_relocation_and_data(source):
    source.write_text("call f\n.data\n.word 1\n")
    for text, words in (
        ("call g\n.data\n.word 1", "R_HEX_B22_PCREL g+0"),
        ("call f\n.data\n.word 2", ".data differs at byte 0x0"),
    ):
        program = fake_assembler(source.with_name("other-mc"), "Other version 1.2", text)
        assert words in hvx("diff", source, "--assembler", program, status=1).stdout


def test_diff_prefers_the_sdk_and_then_the_newest_llvm(source, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HEXAGON_SDK_ROOT", str(tmp_path / "sdk"))
    said = hvx("diff", source, status=1).stderr
    assert "no reference assembler" in said and "--assembler" in said
    assert "was not found" in refusal("diff", source, "--assembler", "absent-mc")
    for place, version in [
        ("bin/llvm-mc", "LLVM version 14.0.6"),
        ("bin/llvm-mc-22", "LLVM version 22.1.8"),
        ("sdk/tools/HEXAGON_Tools/8.8.06/Tools/bin/hexagon-llvm-mc", "QuIC LLVM Hexagon version 8.8.06"),
        ("sdk/tools/HEXAGON_Tools/19.0.04/Tools/bin/hexagon-llvm-mc", "QuIC LLVM Hexagon version 19.0.04"),
        ("bin/hexagon-llvm-mc", "QuIC LLVM Hexagon version 8.7"),
    ]:
        fake_assembler(tmp_path / place, version, PROGRAM)
        assert hvx("diff", source).stdout.splitlines() == [
            f"Comparing with {tmp_path / place} ({version})",
            f"{source}: identical (16 bytes)",
        ]


def test_diff_with_llvm_mc_tells_agreement_from_each_kind_of_refusal(source):
    options = ("--assembler", tool("llvm-mc-22"))
    assert "LLVM version 22" in hvx("diff", source, *options).stdout
    for text, words in (
        ("memw(r1+#6) = r0", "accepts it, but we refuse"),
        ("X = 1", "we accept it, but"),
        ("bad", "both assemblers refuse"),
    ):
        source.write_text(text + "\n")
        assert words in hvx("diff", source, *options, status=1).output


def test_diff_takes_a_kernel_and_notices_other_code(source):
    options = ("adain_snake", "-p", "channels=2", "-p", "frames=70", "--assembler")
    program = fake_assembler(source.with_name("other-mc"), "Other version 1.2", PROGRAM)
    assert "differs in the packet at 0x0" in hvx("diff", *options, program, status=1).stdout
    assert "adain_snake: identical" in hvx("diff", *options, tool("llvm-mc-22")).stdout


def test_diff_compares_hmx_only_if_the_reference_knows_it(source):
    options = ("diff", source, "--hmx", "--assembler")
    assert "identical" in hvx(*options, tool("llvm-mc-22")).stdout
    source.write_text("mxclracc.hf\n")
    assert "NOT COMPARED" in hvx(*options, tool("llvm-mc-22")).stdout
    for word, status, verdict in ((0xA6E0C013, 0, "identical"), (0xA6E0C011, 1, "DIFFERENT")):
        text = f".p2align 2; .word {word}"
        program = fake_assembler(source.with_name("other-mc"), "Other version 1.2", text)
        assert verdict in hvx(*options, program, status=status).stdout
