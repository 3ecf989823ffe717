"""Where we keep what can be made again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

_LIMIT_BYTES = 256 << 20
_DIGEST_BYTES = 32


def cache_folder() -> Path | None:
    """HVXDSL_CACHE, or else the user's cache. None if that variable is empty, or there is no home."""
    chosen = os.environ.get("HVXDSL_CACHE")
    if chosen is not None:
        return Path(chosen).absolute() if chosen else None
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "hvxdsl") if os.path.isabs(root) else None


@dataclass(frozen=True)
class Store:
    """Entries under keys that are hashes in hex. A damaged or unwritable cache is only a miss."""

    name: str

    def fetch(self, key: str) -> bytes | None:
        if (root := cache_folder()) is None:
            return None
        try:
            sealed = (root / self.name / key).read_bytes()
        except OSError:
            return None
        content = sealed[_DIGEST_BYTES:]
        return content if sealed[:_DIGEST_BYTES] == _seal(key, content) else None

    def store(self, key: str, content: bytes) -> None:
        if (root := cache_folder()) is None:
            return
        folder = root / self.name
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                Path(scratch, key).write_bytes(_seal(key, content) + content)
                os.replace(Path(scratch, key), folder / key)
        # This picks one store in 256.
        if key.startswith("00"):
            with contextlib.suppress(OSError):
                _evict_oldest(folder)


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _evict_oldest(folder: Path) -> None:
    total = 0
    for status, entry in sorted(
        ((each.stat(), each) for each in folder.iterdir()), key=lambda e: -e[0].st_mtime
    ):
        total += status.st_size
        if total > _LIMIT_BYTES:
            entry.unlink()
