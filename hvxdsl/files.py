"""Reading and writing users' files, with clear errors and no partial output."""

from __future__ import annotations

import contextlib
import os
import secrets
from pathlib import Path

from hvxdsl.errors import HvxError


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise HvxError(f"cannot read {path}: {error.strerror}") from None


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace `path` whole, or leave it as it was."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".hvx-{secrets.token_hex(6)}.tmp"
    try:
        if target.is_char_device() or target.is_fifo():
            # A rename would replace the device itself.
            target.write_bytes(content)
            return
        with open(temporary, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise HvxError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
