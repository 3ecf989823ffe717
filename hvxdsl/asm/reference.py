"""Finds and runs the assembler that `hvx diff` compares us with."""

from __future__ import annotations

import math
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hvxdsl.errors import HvxError
from hvxdsl.isa import Target

_SDK_NAME = "hexagon-llvm-mc"
_SDK_PLACES = ("tools/HEXAGON_Tools/*/Tools/bin", "Tools/bin", "bin", ".")
_SECONDS = 600


class Refusal(HvxError):
    """The reference assembler failed on its input. The message is what it said."""


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except OSError as error:
        raise HvxError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise HvxError(f"{command[0]} did not finish in {_SECONDS} seconds") from None


@dataclass(frozen=True)
class Reference:
    path: str
    version: str

    def __str__(self) -> str:
        return f"{self.path} ({self.version})"

    def assemble(self, source: str | Path, target: Target, options: Sequence[str] = ()) -> bytes:
        """The object that it makes of a file."""
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory, "reference.o")
            arguments = [
                *target.llvm_options,
                *options,
                "-filetype=obj",
                "-o",
                str(output),
                os.path.abspath(source),
            ]
            result = _run([self.path, *arguments])
            if "not a recognized" in result.stderr:
                raise HvxError(f"{self} is too old for {target}: {result.stderr.splitlines()[0]}")
            if result.returncode or not output.exists():
                said = result.stderr.partition("PLEASE submit a bug report")[0].strip()
                raise Refusal(said or f"it ended with status {result.returncode} and no object")
            return output.read_bytes()

    def assemble_text(self, text: str, target: Target) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "input.s")
            source.write_text(text, encoding="utf-8")
            return self.assemble(source, target)


def _newest_first(paths: Iterator[Path]) -> list[str]:
    return sorted(
        map(str, paths), key=lambda path: [int(part) for part in re.findall(r"\d+", path)], reverse=True
    )


def _sdk_programs() -> Iterator[str | None]:
    yield shutil.which(_SDK_NAME)
    if root := os.environ.get("HEXAGON_SDK_ROOT"):
        for place in _SDK_PLACES:
            yield from map(shutil.which, _newest_first(Path(root).glob(f"{place}/{_SDK_NAME}*")))


def _llvm_programs() -> Iterator[str | None]:
    yield shutil.which("llvm-mc")
    numbered = {path.name for folder in os.get_exec_path() for path in Path(folder).glob("llvm-mc-[0-9]*")}
    yield from map(shutil.which, _newest_first(map(Path, numbered)))


def _major_version(reference: Reference) -> float:
    match = re.search(r"LLVM version (\d+)", reference.version)
    return int(match[1]) if match else math.inf


def _identify(path: str) -> Reference | None:
    """None if it says that it was built without Hexagon."""
    said = _run([path, "--version"]).stdout
    if "Registered Targets" in said and "hexagon" not in said.lower():
        return None
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    return Reference(
        path,
        next((line for line in lines if "version" in line.lower()), "".join(lines[:1]) or "unknown version"),
    )


def find_reference(named: str | None = None) -> Reference:
    """The named program, or else the SDK's hexagon-llvm-mc, or else the newest llvm-mc that knows Hexagon."""
    if named is not None:
        path = shutil.which(named)
        reference = path and _identify(path)
        if not reference:
            raise HvxError(f"the assembler {named} {'does not know Hexagon' if path else 'was not found'}")
        return reference
    for reference in filter(None, map(_identify, filter(None, _sdk_programs()))):
        return reference
    # A distribution's plain llvm-mc is often years older than the numbered one beside it.
    if found := list(filter(None, map(_identify, filter(None, _llvm_programs())))):
        return max(found, key=_major_version)
    raise HvxError(
        f"no reference assembler: found neither {_SDK_NAME}, on PATH or under HEXAGON_SDK_ROOT, nor llvm-mc",
        hint="Install LLVM 22, or name one with --assembler.",
    )
