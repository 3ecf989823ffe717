"""Whole objects, which must be llvm-mc's byte for byte: sections, symbols and relocations."""

import hashlib
import subprocess

import pytest

from hvxdsl.asm import AssemblyError, assemble, assemble_file
from hvxdsl.asm.disassembly.listing import Text
from hvxdsl.asm.objects.relocations import VARIANTS
from hvxdsl.elf.object_writer import write_object
from hvxdsl.isa import Target, table
from tests.asm.support import assert_same_object, compiled, only_error
from tests.oracles import tool
from tools.differential import golden
from tools.differential.samples import boundary_values, packet_of

CASES = golden.cases()


@pytest.mark.parametrize("title", CASES)
def test_a_case_gives_the_recorded_object(title):
    digest = hashlib.sha256(write_object(assemble(CASES[title]))).hexdigest()
    assert digest == dict(golden.read("objects.tsv"))[title]


@pytest.mark.parametrize("title", CASES)
def test_a_case_gives_llvm_mcs_object(title):
    assert_same_object(CASES[title])


@pytest.mark.parametrize("name", ["scalar.c", "vectors.c", "exceptions.cpp"])
@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-O2 -fvectorize",
        "-Os",
        "-O2 -fPIC",
        "-O0 -fPIC -gdwarf-4",
        "-Os -fno-pic -G8 -fcommon",
        "-O2 -fno-pic -g -funwind-tables -ffunction-sections -fdata-sections",
    ],
)
def test_clangs_output_gives_llvm_mcs_object(name, flags):
    assert_same_object(compiled(name, flags))
    assert assemble(compiled(name, flags)).warnings == ()


@pytest.mark.parametrize("arch", [68, 81])
def test_clangs_output_for_the_oldest_and_newest_architecture(arch):
    assert_same_object(compiled("vectors.c", "-O2", arch), Target(arch))


def test_every_relocation_that_we_accept_is_llvm_mcs():
    packets = []
    fields = set()
    for form in table().forms.values():
        for index, operand in enumerate(() if form.is_duplex_half or form.is_compound else form.operands):
            if not (operand.extendable or operand.pc_relative or len(operand.positions) == 16):
                continue
            # Every form without a variant, and one form of each kind of field with them all.
            is_new_field = (operand, form.kind) not in fields
            fields.add((operand, form.kind))
            for variant in ("", *(f"@{name}" for name in VARIANTS if is_new_field)):
                values, _ = next(boundary_values(form))
                values[index] = Text(f"s{len(packets)}{variant}" + "+4" * (form.name != "A4_combineii"))
                packets += {packet_of(form, values), packet_of(form, values, operand.extendable)}
    packets += [f"{directive} d{name}@{name}" for directive in (".word", ".half") for name in VARIANTS]
    refused = set()
    for start in range(0, len(packets), 500):
        try:
            assemble("\n".join(packets[start : start + 500]))
        except AssemblyError as error:
            refused |= {
                start + each.location.line - 1 for each in error.diagnostics if each.severity == "error"
            }
    accepted = [packet for index, packet in enumerate(packets) if index not in refused]
    assert len(accepted) > 1200
    assert_same_object("\n".join(accepted) + "\n")


def test_preprocessed_text_assembles_and_errors_name_the_original_line(tmp_path):
    (tmp_path / "names.h").write_text("#define COUNT r2\n#define PAIR(high, low) r##high:##low\n")
    source = tmp_path / "hand.S"
    source.write_text(
        '#include "names.h"\n/* Two\n lines. */\n{ COUNT = #0; PAIR(1,0) = #5 }\n'
        "#ifdef BAD\nCOUNT = asl(r1,#40)\n#endif\n"
    )

    def preprocessed(*flags):
        command = [tool("clang-22"), "--target=hexagon", "-E", "-x", "assembler-with-cpp", *flags, source]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert_same_object(preprocessed())
    location = only_error(preprocessed("-DBAD")).location
    assert (location.file, location.line) == (str(source), 6)


def test_included_text_and_bytes_and_defined_constants(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "macros.s").write_text(".macro set n\nr0 = #\\n\n.endm")
    (tmp_path / "bytes.bin").write_bytes(b"0123456789")
    (tmp_path / "main.s").write_text('.include "macros.s"\nset SIZE\n.incbin "bytes.bin",2,4\n')
    result = assemble_file(tmp_path / "main.s", include=[tmp_path / "lib"], define={"SIZE": 7})
    assert result.text == assemble('r0 = #7\n.ascii "2345"').text


def test_an_assignment_is_a_set():
    written = "SIZE = 4 * 8\n.Lstep = SIZE + 1\nr0 = #SIZE\nr1 = #.Lstep\n. = . + 4\n"
    meant = ".set SIZE, 32\nr0 = #32\nr1 = #33\n.space 4\n"
    assert write_object(assemble(written)) == write_object(assemble(meant))
