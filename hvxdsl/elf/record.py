"""The stored form of a signature: a magic word, a version, two checksums, then JSON.

A reader ignores keys that it does not know, so a release may add some without a new version.
"""

from __future__ import annotations

import dataclasses
import json
import os
import struct
import zlib
from typing import Any

from hvxdsl.elf.signature import Loop, ParameterValue, Signature, TensorSpec, Variant
from hvxdsl.errors import HvxError, Location

SECTION = ".hvxdsl.signature"
VERSION = 1
_MAGIC = b"HVXS"
_HEADER = struct.Struct("<4sIII")


def encode_record(signature: Signature, code: bytes) -> bytes:
    files: dict[str, int] = {}

    def stored(place: Location | None) -> tuple[int, int] | None:
        if place is None:
            return None
        # Base names keep the bytes the same wherever the source lies.
        return files.setdefault(os.path.basename(place.file), len(files)), place.line

    fields = dataclasses.asdict(dataclasses.replace(signature, lines=(), loops=()))
    fields["lines"] = [(offset, stored(place)) for offset, place in signature.lines]
    fields["loops"] = [(loop.offset, stored(loop.location), loop.iterations) for loop in signature.loops]
    fields["files"] = list(files)
    text = json.dumps(fields, separators=(",", ":")).encode()
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(code), zlib.crc32(text)) + text


def decode_record(record: bytes, code: bytes) -> Signature:
    damaged = HvxError("its signature record is damaged")
    if len(record) < _HEADER.size:
        raise damaged
    magic, version, code_checksum, text_checksum = _HEADER.unpack_from(record)
    text = record[_HEADER.size :]
    if magic == _MAGIC and version > VERSION:
        raise HvxError(f"its signature record has version {version}, which needs a newer hvxdsl")
    if (magic, version, text_checksum) != (_MAGIC, VERSION, zlib.crc32(text)):
        raise damaged
    if code_checksum != zlib.crc32(code):
        raise HvxError("its code is damaged: it differs from the checksum made when it was built")
    try:
        return _signature(json.loads(text))
    except (HvxError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged from None


def _signature(fields: Any) -> Signature:
    def location(place: Any) -> Location:
        return Location(str(fields["files"][place[0]]), int(place[1]))

    return Signature(
        name=fields["name"],
        variants=tuple(_variant(variant) for variant in fields["variants"]),
        parameters={name: _parameter(value) for name, value in fields["parameters"].items()},
        arch=int(fields["arch"]),
        ieee_fp=bool(fields["ieee_fp"]),
        threads=int(fields["threads"]),
        power=fields["power"],
        convention=str(fields["convention"]),
        lines=tuple((int(offset), location(place)) for offset, place in fields["lines"]),
        loops=tuple(
            Loop(int(offset), location(place) if place else None, int(iterations))
            for offset, place, iterations in fields["loops"]
        ),
    )


def _parameter(value: Any) -> ParameterValue:
    return tuple(map(_parameter, value)) if isinstance(value, list) else value


def _variant(fields: Any) -> Variant:
    return Variant(
        geometry=tuple(map(int, fields["geometry"])),
        inputs=tuple(map(_tensor, fields["inputs"])),
        outputs=tuple(map(_tensor, fields["outputs"])),
        workspace_bytes=int(fields["workspace_bytes"]),
        mask=fields["mask"],
    )


def _tensor(fields: Any) -> TensorSpec:
    return TensorSpec(
        name=fields["name"],
        dtype=fields["dtype"],
        shape=tuple(map(int, fields["shape"])),
        layout=fields["layout"],
        valid=_pair(fields["valid"]),
        limits=_pair(fields["limits"]),
    )


def _pair(values: Any) -> tuple[int, int] | None:
    return None if values is None else (int(values[0]), int(values[1]))
