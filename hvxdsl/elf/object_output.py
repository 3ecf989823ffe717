"""Saves an assembled object in the form that a file's suffix names."""

from __future__ import annotations

import os
from pathlib import Path

from hvxdsl.asm.objects.objectfile import ObjectFile
from hvxdsl.elf.object_writer import write_object
from hvxdsl.errors import HvxError
from hvxdsl.files import write_file

SUFFIXES = (".o", ".so", ".bin")


def suffix_of(path: str | os.PathLike[str], suffixes: tuple[str, ...] = SUFFIXES) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise HvxError(
            f"cannot tell what to write to {path}: its suffix must be one of {', '.join(suffixes)}"
        )
    return suffix


def save_object(source: ObjectFile, path: str | os.PathLike[str]) -> None:
    """Write a relocatable .o, a linked .so, or the bytes of `.text` as .bin."""
    suffix = suffix_of(path)
    if suffix == ".so":
        from hvxdsl.elf.object_link import link_shared

        write_file(path, link_shared(source, Path(path).name))
    else:
        write_file(path, write_object(source) if suffix == ".o" else source.text)
