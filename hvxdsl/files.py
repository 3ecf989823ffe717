"""Reading and writing users' files, with clear errors and no partial output."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

from hvxdsl.errors import HvxError

_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


@contextlib.contextmanager
def guarding_inputs() -> Iterator[None]:
    """Within it, a file that has been read or imported cannot be replaced."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def _is_input(target: Path) -> bool:
    if (inputs := _inputs.get()) is None:
        return False
    imported = [
        vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")
    ]
    candidates = {*inputs, *(each for each in imported if each and os.path.basename(each) == target.name)}
    return any(os.path.exists(each) and target.samefile(each) for each in candidates)


def read_file(path: str | os.PathLike[str]) -> bytes:
    if (inputs := _inputs.get()) is not None:
        inputs.add(os.path.abspath(path))
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise HvxError(f"cannot read {path}: {error.strerror}") from None


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace `path` whole, or leave it as it was."""
    write_files({path: content})


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Signals that ask the process to stop take effect at its end."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    stopping = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) is not None]
    handlers = {each: signal.signal(each, lambda number, frame: caught.append(number)) for each in stopping}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in caught:
            signal.raise_signal(number)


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
            if (exists := target.exists()) and _is_input(target):
                raise HvxError(f"cannot write {path}: it is an input of this command; choose another name")
            staged[path] = target.parent / f".hvx-{secrets.token_hex(6)}.tmp", target
            with open(staged[path][0], "xb") as file:
                if exists:
                    shutil.copymode(target, file.name)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        with _undisturbed():
            for path in staged:
                os.replace(*staged[path])
    except OSError as error:
        raise HvxError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary, _ in staged.values():
            with contextlib.suppress(OSError):
                temporary.unlink()
