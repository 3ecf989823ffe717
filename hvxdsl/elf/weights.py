"""The `.weights` file: a header of 128 bytes, then every constant tensor as the DSP reads it.

The header holds a magic word, the format's version, the file's length, a CRC-32 of all that follows the
header, and the first half of its SHA-256. A library holds a copy of the header, and takes no other file.
"""

from __future__ import annotations

import hashlib
import os
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hvxdsl.errors import HvxError

SUFFIX = ".weights"
VERSION = 1
HEADER_BYTES = 128
_MAGIC = b"HVXW"
_HEADER = struct.Struct("<4sIII16s")


@dataclass(frozen=True)
class WeightsSpec:
    """What a library knows of its weights file."""

    nbytes: int
    crc32: int
    digest: str

    @staticmethod
    def of(tensors: Sequence[bytes]) -> WeightsSpec:
        checksum, digest = 0, hashlib.sha256()
        for content in tensors:
            checksum = zlib.crc32(content, checksum)
            digest.update(content)
        return WeightsSpec(HEADER_BYTES + sum(map(len, tensors)), checksum, digest.hexdigest()[:32])

    @property
    def header(self) -> bytes:
        """Without the zeros that pad it."""
        return _HEADER.pack(_MAGIC, VERSION, self.nbytes, self.crc32, bytes.fromhex(self.digest))

    def file(self, tensors: Sequence[bytes]) -> bytes:
        return b"".join([self.header.ljust(HEADER_BYTES, b"\0"), *tensors])

    def check(self, content: bytes, name: str, library: str) -> None:
        hint = "A library and its weights are written together. Copy both, or build them again."
        magic, version, *_ = _HEADER.unpack(content[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        if len(content) >= _HEADER.size and magic != _MAGIC:
            problem = "is no weights file"
        elif version > VERSION:
            problem = f"has version {version}, which needs a newer hvxdsl"
        elif not self.header.startswith(content[: _HEADER.size]):
            problem = f"belongs to another build than {library}"
        elif len(content) != self.nbytes:
            verb = "truncated" if len(content) < self.nbytes else "too long"
            problem = f"is {verb}: it has {len(content):,} bytes, but {library} needs {self.nbytes:,}"
        elif zlib.crc32(memoryview(content)[HEADER_BYTES:]) != self.crc32:
            problem = "is damaged: it differs from the checksum made when it was built"
        else:
            return
        raise HvxError(f"{name} {problem}", hint=hint)


def path_beside(library: str | os.PathLike[str]) -> Path:
    return Path(library).with_suffix(SUFFIX)
