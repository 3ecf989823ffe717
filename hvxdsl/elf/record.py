"""The stored form of a signature: a magic word, a version, two checksums, then JSON.

A reader ignores keys that it does not know, so a release may add some without a new version.
Version 1 described one kernel, whose workspace was an input, and is read as a library of one method.
"""

from __future__ import annotations

import dataclasses
import json
import os
import struct
import zlib
from typing import Any

import numpy as np

from hvxdsl.elf import formulas
from hvxdsl.elf.signature import (
    Loop,
    Method,
    ModelTensor,
    ParameterValue,
    Routine,
    Signature,
    TensorSpec,
    Variant,
)
from hvxdsl.elf.weights import WeightsSpec
from hvxdsl.errors import HvxError, Location

SECTION = ".hvxdsl.signature"
VERSION = 2
_MAGIC = b"HVXS"
_HEADER = struct.Struct("<4sIII")


def encode_record(signature: Signature, code: bytes) -> bytes:
    files: dict[str, int] = {}

    def stored(place: Location | None) -> list[int] | None:
        """The file and line of each call in its chain."""
        if place is None:
            return None
        # Base names keep the bytes the same wherever the source lies.
        pairs = ((files.setdefault(os.path.basename(at.file), len(files)), at.line) for at in place.chain())
        return [number for pair in pairs for number in pair]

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
    if not version or (magic, text_checksum) != (_MAGIC, zlib.crc32(text)):
        raise damaged
    if code_checksum != zlib.crc32(code):
        raise HvxError("its code is damaged: it differs from the checksum made when it was built")
    try:
        fields = json.loads(text)
        return _signature(_from_version_1(fields) if version == 1 else fields)
    except (HvxError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged from None


def _from_version_1(fields: Any) -> Any:
    for variant in fields["variants"]:
        variant.update(dims=[], computed=[], workspace_is_input=True)
        for tensor in variant["inputs"] + variant["outputs"]:
            tensor.update(formulas=None, computed=None)
    method = {"name": fields["name"], "number": 2, "variants": fields["variants"]}
    return {**fields, "methods": [method], "state_bytes": 0, "weights": None, "vtcm_bytes": 0, "routines": []}


def _signature(fields: Any) -> Signature:
    def location(chain: Any) -> Location:
        file, line, *callers = chain
        return Location(str(fields["files"][file]), int(line), None, location(callers) if callers else None)

    weights = fields["weights"]
    return Signature(
        name=fields["name"],
        methods=tuple(
            Method(each["name"], int(each["number"]), tuple(map(_variant, each["variants"])))
            for each in fields["methods"]
        ),
        parameters={name: _parameter(value) for name, value in fields["parameters"].items()},
        arch=int(fields["arch"]),
        ieee_fp=bool(fields["ieee_fp"]),
        threads=int(fields["threads"]),
        power=fields["power"],
        convention=str(fields["convention"]),
        state_bytes=int(fields["state_bytes"]),
        weights=weights
        and WeightsSpec(int(weights["nbytes"]), int(weights["crc32"]), str(weights["digest"])),
        vtcm_bytes=int(fields["vtcm_bytes"]),
        routines=tuple(Routine(int(each["offset"]), str(each["name"])) for each in fields["routines"]),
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
        dims=tuple(map(_dim, fields["dims"])),
        computed=tuple(map(_dim, fields["computed"])),
        workspace_is_input=bool(fields["workspace_is_input"]),
    )


def _dim(fields: Any) -> formulas.Dim:
    name, least, most = str(fields["name"]), int(fields["least"]), int(fields["most"])
    return formulas.Dim(name, least, most, fields.get("label"), tuple(fields.get("failures", ())))


def _model_tensor(fields: Any) -> ModelTensor:
    shape = None if fields["shape"] is None else tuple(map(int, fields["shape"]))
    return ModelTensor(str(fields["name"]), np.dtype(fields["dtype"]).name, shape)


def _tensor(fields: Any) -> TensorSpec:
    return TensorSpec(
        name=fields["name"],
        dtype=fields["dtype"],
        shape=tuple(map(int, fields["shape"])),
        layout=fields["layout"],
        valid=_pair(fields["valid"]),
        limits=_pair(fields["limits"]),
        formulas=fields["formulas"] and tuple(map(formulas.from_json, fields["formulas"])),
        computed=fields["computed"] and tuple(fields["computed"]),
        model=fields.get("model") and _model_tensor(fields["model"]),
    )


def _pair(values: Any) -> tuple[int, int] | None:
    return None if values is None else (int(values[0]), int(values[1]))
