"""Reading and writing users' files, with clear errors and no partial output."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from hvxdsl.errors import HvxError


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise HvxError(f"cannot read {path}: {error.strerror}") from None


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace `path` whole, or leave it as it was."""
    write_files({path: content})


def write_files(contents: Mapping[str | os.PathLike[str], bytes]) -> None:
    """Files that belong together. None is replaced until all are on the disk."""
    staged: dict[str | os.PathLike[str], tuple[Path, Path]] = {}
    try:
        for path, content in contents.items():
            target = Path(os.path.realpath(path))
            if target.is_char_device() or target.is_fifo():
                # A rename would replace the device itself.
                target.write_bytes(content)
                continue
            if target.is_dir():
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            staged[path] = target.parent / f".hvx-{secrets.token_hex(6)}.tmp", target
            with open(staged[path][0], "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in staged:
            os.replace(*staged[path])
    except OSError as error:
        raise HvxError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary, _ in staged.values():
            with contextlib.suppress(OSError):
                temporary.unlink()
