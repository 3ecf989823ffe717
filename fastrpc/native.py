"""Builds our two C programs on first use: the shim for this machine, and the runner for a phone."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from hvxdsl.cache import cache_folder
from hvxdsl.errors import HvxError

C_FOLDER = Path(__file__).parent / "c"
_NDK_VARIABLES = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK", "NDK_ROOT")
_SDK_VARIABLES = ("ANDROID_HOME", "ANDROID_SDK_ROOT")


def build_shim() -> Path:
    """The path of libcdsprpc.so."""
    if not sys.platform.startswith("linux"):
        raise HvxError(
            "hvx shim needs Linux; on other systems call the library from Python, or use `hvx run`"
        )
    chosen = os.environ.get("CC")
    compiler = shlex.split(chosen) if chosen else [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if not compiler or not shutil.which(compiler[0]):
        raise HvxError("hvx shim needs a C compiler: install gcc or clang, or set CC")
    flags = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcdsprpc.so"]
    shim = _build(compiler, "cdsprpc.c", flags, "libcdsprpc.so")
    # Clients that were linked on Linux ask for this name.
    with contextlib.suppress(FileExistsError):
        shim.with_name("libcdsprpc.so.1").symlink_to(shim.name)
    return shim


def build_runner() -> Path:
    return _build([android_compiler()], "runner.c", ["-fPIE", "-pie", "-ldl"], "runner")


def android_compiler() -> str:
    if chosen := os.environ.get("HVXDSL_ANDROID_CC"):
        return chosen
    for ndk in _ndk_folders():
        found = ndk.glob(
            "toolchains/llvm/prebuilt/*/bin/aarch64-linux-android*-clang" + ".cmd" * (os.name == "nt")
        )
        # The oldest API level runs on the most phones.
        if compilers := sorted(found, key=_numbers):
            return str(compilers[0])
    raise HvxError(
        "no Android NDK was found to build the runner: install one and set ANDROID_NDK_HOME to its folder, "
        "or set HVXDSL_ANDROID_CC to a C compiler for the device"
    )


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _ndk_folders() -> Iterator[Path]:
    yield from (Path(os.environ[name]) for name in _NDK_VARIABLES if os.environ.get(name))
    sdks = [Path(os.environ[name]) for name in _SDK_VARIABLES if os.environ.get(name)]
    for sdk in (*sdks, Path.home() / "Android" / "Sdk", Path.home() / "Library" / "Android" / "sdk"):
        yield from sorted(sdk.glob("ndk/*"), key=_numbers, reverse=True)


def _product_folder() -> Path:
    """The cache if it can be written, or else a folder that lasts as long as this process."""
    if (folder := cache_folder()) is not None:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if folder.is_dir() and os.access(folder, os.W_OK):
            return folder
    return Path(_temporary_folder().name)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="hvx-")


def _build(compiler: Sequence[str], source: str, flags: Sequence[str], product: str) -> Path:
    digest = hashlib.sha256(repr((compiler, flags, platform.machine())).encode())
    for file in sorted(C_FOLDER.glob("*.[ch]")):
        digest.update(file.read_bytes())
    target = _product_folder() / f"{Path(source).stem}-{digest.hexdigest()[:16]}" / product
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Another process may be building too, so the product appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            built = Path(scratch, product)
            command = [*compiler, "-O2", "-std=gnu11", str(C_FOLDER / source), "-o", str(built), *flags]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if done.returncode:
                raise HvxError(f"{compiler[0]} could not build {product}:\n{done.stderr.strip()}")
            os.replace(built, target)
    except OSError as error:
        raise HvxError(f"cannot build {product}: {error.filename}: {error.strerror}") from None
    return target
