"""The .so that we write, and what we make of damaged ones."""

import contextlib
import io
import struct
import subprocess
import sys
import zlib

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from hvxdsl import HvxError
from hvxdsl.elf.record import decode_record, encode_record
from hvxdsl.elf.shared import SharedObject
from hvxdsl.isa import Target
from hvxdsl.lint import check_library
from hvxdsl.skel import Options
from tests.oracles import tool
from tests.skel.bodies import doubling, sharing

THREADED = bytes(sharing(2))


def test_the_layout_is_the_one_that_phones_load():
    elf = ELFFile(io.BytesIO(bytes(doubling(options=Options(Target(75))))))
    header = [elf[field] for field in ("e_type", "e_machine", "e_entry", "e_flags")]
    assert header == ["ET_DYN", "EM_QDSP6", 0, 0x75]
    segments = list(elf.iter_segments())
    kinds = [(segment["p_type"][3:], segment["p_flags"]) for segment in segments]
    assert kinds == [("PHDR", 4), ("LOAD", 4), ("LOAD", 5), ("LOAD", 6), ("DYNAMIC", 4), ("GNU_STACK", 6)]
    for segment, start in zip(segments[1:4], (0, 4096, 8192), strict=True):
        assert [segment[field] for field in ("p_offset", "p_vaddr", "p_paddr", "p_align")] == [
            *[start] * 3,
            4096,
        ]
    tags = {tag["d_tag"]: tag["d_val"] for tag in segments[4].iter_tags()}
    names = "SONAME HASH STRTAB SYMTAB STRSZ SYMENT RELA RELASZ RELAENT FLAGS"
    assert list(tags)[:10] == [f"DT_{name}" for name in names.split()]
    assert (tags["DT_RELASZ"], tags["DT_FLAGS"], list(tags.values())[10:]) == (0, 8, [3, 0])
    assert next(segments[4].iter_tags("DT_SONAME")).soname == "libtwice_skel.so"
    _, export = segments[4].iter_symbols()
    assert (export.name, export["st_value"], export["st_shndx"]) == ("twice_skel_handle_invoke", 4096, 1)
    assert dict(export["st_info"]) == {"bind": "STB_GLOBAL", "type": "STT_FUNC"}


def test_llvm_reads_it_without_a_warning_and_finds_every_symbol_through_the_hash(tmp_path):
    (tmp_path / "k.so").write_bytes(THREADED)
    done = subprocess.run(
        [tool("llvm-readelf-22"), "-a", "k.so"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, done.stdout.count("R_HEX_GLOB_DAT")) == (
        0,
        "",
        len(SharedObject(THREADED).imports),
    )
    hashed = subprocess.check_output(
        [tool("llvm-readelf-22"), "--hash-symbols", "k.so"], cwd=tmp_path, text=True
    )
    assert all(symbol.name in hashed for symbol in SharedObject(THREADED).imports)
    assert "qurt_thread_create" in hashed
    assert "sharing_skel_handle_invoke" in hashed


def test_the_record_describes_the_library():
    library = doubling(33, 100)
    assert SharedObject(bytes(library)).signature == library.signature


def test_a_newer_record_asks_for_a_newer_release_but_new_keys_are_ignored():
    signature = doubling().signature
    record = encode_record(signature, b"code")
    with pytest.raises(HvxError, match="version 3, which needs a newer hvxdsl"):
        decode_record(record[:4] + struct.pack("<I", 3) + record[8:], b"code")
    text = b'{"novelty":1,' + record[17:]
    assert decode_record(record[:12] + struct.pack("<I", zlib.crc32(text)) + text, b"code") == signature


@pytest.mark.parametrize("length", [4, 20, 52, 300, 4200, 8200, len(THREADED) - 1])
def test_a_truncated_library_is_refused(length):
    with pytest.raises(HvxError, match=r"k\.so is truncated or corrupt"):
        SharedObject(THREADED[:length], "k.so")


@pytest.mark.parametrize(("place", "message"), [(4100, "its code is damaged"), (8260, "record is damaged")])
def test_a_flipped_bit_is_noticed(place, message):
    content = bytearray(THREADED)
    content[place] ^= 1
    with pytest.raises(HvxError, match=message):
        SharedObject(bytes(content)).signature  # noqa: B018


def test_other_kinds_of_file_are_named():
    with pytest.raises(HvxError, match="is not an ELF library"):
        SharedObject(b"PK\3\4")
    with pytest.raises(HvxError, match="is an object file, not a shared library"):
        SharedObject(THREADED[:16] + b"\1" + THREADED[17:])
    with pytest.raises(HvxError, match=r"not for Hexagon|not an ELF"):
        SharedObject.read(sys.executable)


@settings(max_examples=300)
@given(st.dictionaries(st.integers(-400, 640) | st.integers(4096, 4700), st.integers(0, 255), max_size=6))
def test_damage_gives_only_our_own_error(changes):
    content = bytearray(THREADED)
    for place, byte in changes.items():
        content[place] = byte
    with contextlib.suppress(HvxError):
        findings = check_library(SharedObject(bytes(content)), Target())
        assert changes or not findings
