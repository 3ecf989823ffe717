"""Keeps compiled host code on disk. Nothing here can fail a run: a damaged or unwritable cache is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from pathlib import Path

from hvxdsl.cache import cache_folder

_FORMAT = "sim-1"
_LIMIT_BYTES = 256 << 20
_DIGEST_BYTES = 32


def _directory() -> Path | None:
    root = cache_folder()
    return None if root is None else root / _FORMAT


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def fetch(key: str) -> bytes | None:
    if (directory := _directory()) is None:
        return None
    try:
        content = (directory / key).read_bytes()
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    return code if content[:_DIGEST_BYTES] == _seal(key, code) else None


def store(key: str, code: bytes) -> None:
    if (directory := _directory()) is None:
        return
    temporary = directory / f"{key}.{os.getpid()}.{threading.get_ident()}"
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary.write_bytes(_seal(key, code) + code)
        os.replace(temporary, directory / key)
        # Keys are hashes, so this picks one store in 256.
        if key.startswith("00"):
            _evict_oldest(directory)


def _evict_oldest(directory: Path) -> None:
    entries = sorted(((entry.stat(), entry) for entry in directory.iterdir()), key=lambda e: -e[0].st_mtime)
    total = 0
    for status, entry in entries:
        total += status.st_size
        if total > _LIMIT_BYTES:
            entry.unlink()
