"""The disassembler's text assembles to the same bytes, symbols and relocations."""

import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvxdsl.asm import assemble, decode_packet, disassemble
from hvxdsl.elf.object_link import link_shared
from hvxdsl.elf.object_reader import read_object
from hvxdsl.elf.object_writer import write_object
from hvxdsl.errors import HvxError
from hvxdsl.isa import Target
from tests.asm.support import assert_round_trip, compiled, llvm_mc
from tests.oracles import tool
from tools.differential import golden
from tools.differential.samples import EVERYTHING

CASES = golden.cases()
PACKETS = [bytes.fromhex(code) for _, code in golden.read("packets.tsv") if code != golden.REFUSED]


def test_every_form_comes_back_as_an_instruction():
    code = b"".join(bytes.fromhex(code) for _, _, code in golden.read("forms.tsv")[::2])
    text = disassemble(code, EVERYTHING)
    assert ".word" not in text
    assert assemble(text, EVERYTHING).text == code


def test_every_packet_that_llvm_mc_wrote_comes_back_as_instructions():
    text = disassemble(b"".join(PACKETS))
    assert ".word" not in text
    assert assemble(text).text == b"".join(PACKETS)


def test_branch_targets_get_labels():
    code = assemble("top: loop0(body,r2)\nbody: { nop }:endloop0\nif (p0) jump top\njump 0x400").text
    statements = [line.partition("//")[0].strip() for line in disassemble(code).splitlines()]
    assert statements[-7:] == [
        ".L0:",
        "{ loop0(.L4,r2) }",
        ".L4:",
        "{ nop",
        "nop }:endloop0",
        "{ if (p0) jump:nt .L0 }",
        "{ jump 0x400 }",
    ]


def test_a_form_that_the_target_lacks_is_a_word_with_its_text():
    code = assemble("v0.sf = vadd(v1.sf,v2.sf)", Target(ieee_fp=True)).text
    text = disassemble(code)
    assert ".word" in text and "{ v0.sf = vadd(v1.sf,v2.sf) } needs --ieee-fp" in text
    assert assemble(text).text == code


@pytest.mark.parametrize("title", CASES)
def test_an_object_comes_back(title):
    assert_round_trip(CASES[title])


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("scalar.c", "-O2 -fPIC"),
        ("scalar.c", "-Os -fno-pic -G8 -fcommon"),
        ("vectors.c", "-O0 -fPIC -gdwarf-4"),
        ("exceptions.cpp", "-Os"),
    ],
)
def test_clangs_objects_come_back_through_either_assembler(name, flags):
    listing = assert_round_trip(compiled(name, flags))
    assert "is illegal" not in listing
    assert llvm_mc().assemble_text(listing, Target()) == write_object(assemble(listing))


def test_the_code_of_a_library_comes_back_with_its_names(tmp_path):
    (tmp_path / "a.o").write_bytes(write_object(assemble(compiled("library.c", "-O2 -fPIC"))))
    subprocess.run([tool("ld.lld-22"), "-shared", "a.o", "-o", "a.so"], cwd=tmp_path, check=True)
    content = (tmp_path / "a.so").read_bytes()
    # As the SDK's libraries are: e_shoff, e_shnum and e_shstrndx are zero.
    without_sections = content[:32] + bytes(4) + content[36:48] + bytes(4) + content[52:]
    for library in (read_object(content, "a.so"), read_object(without_sections, "a.so")):
        text = disassemble(library)
        assert "\ncompute:\n" in text
        assert [each.content for each in assemble(text).sections] == [
            each.content for each in library.sections
        ]


def mutated(code, seed):
    rng, changed = random.Random(seed), bytearray(code)
    for _ in range(rng.randint(1, 4)):
        changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
    return bytes(changed)


damaged_code = st.builds(
    mutated, st.lists(st.sampled_from(PACKETS), min_size=1, max_size=4).map(b"".join), st.integers()
)


@settings(max_examples=400)
@given(st.binary(max_size=64) | damaged_code)
def test_any_bytes_come_back(code):
    assert assemble(disassemble(code)).text == code


@settings(max_examples=300)
@given(st.binary(max_size=20), st.integers(-4, 20))
def test_decoding_gives_a_packet_or_an_hvx_error(code, offset):
    try:
        packet = decode_packet(code, offset, 0x1000)
    except HvxError as error:
        assert "0x1000" in str(error)
    else:
        assert 0 <= offset <= len(code) - packet.size and str(packet)


ELF_FILES = [
    *(
        write_object(assemble(CASES[title]))
        for title in ("groups, unique and linked sections", "common symbols", "undefined and global targets")
    ),
    link_shared(assemble(".globl f\nf: jump g"), "f.so"),
]


@settings(max_examples=400)
@given(st.builds(mutated, st.sampled_from(ELF_FILES), st.integers()))
def test_a_damaged_elf_file_gives_text_or_an_hvx_error(content):
    try:
        assert disassemble(read_object(content, "a.o"))
    except HvxError as error:
        assert str(error)
