"""Calls the DSP of an Android device, through a runner that keeps the library open there.

A session has a folder of its own on the device, which is removed however it ends. For each call we push a job
and pull a result. The job is a header, a row for each buffer, then each buffer with its guards. The result is
a header, a row for each call, then the buffers again. Of a workspace, only the guards travel. c/runner.c has
the same layouts.
"""

from __future__ import annotations

import contextlib
import math
import re
import secrets
import shlex
import struct
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import transport
from hvxdsl.fastrpc.bridge import Bridge, Shell
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.native import build_runner
from hvxdsl.fastrpc.transport import Capabilities, Opening, Outcome, Timing
from hvxdsl.files import read_file, write_file
from hvxdsl.skel import abi

_DEVICE_FOLDER = "/data/local/tmp"
_JOB, _BUFFER = struct.Struct("<9I512s"), struct.Struct("<5I")
_RESULT, _CALL = struct.Struct("<9I"), struct.Struct(f"<Q{abi.TICK_BYTES}s")
_NONE = 0xFFFFFFFF
_CLEANUP_SECONDS = 15
_LOG_LINES_READ, _LOG_LINES_SHOWN = 500, 8


class AdbTransport:
    def __init__(self, opening: Opening, serial: str | None, timeout: float) -> None:
        self._opening = opening
        self._bridge = bridge = Bridge(serial, timeout)
        self._folder = folder = f"{_DEVICE_FOLDER}/hvx-{secrets.token_hex(8)}"
        self._has_died = False
        runner = build_runner()
        search = shlex.quote(f"{folder};{transport.SYSTEM_SEARCH_PATH}")
        run = f"ADSP_LIBRARY_PATH={search} DSP_LIBRARY_PATH={search} ./runner job result"
        self._command = f"cd {folder} && chmod 755 runner && {run}"
        self._shells: list[Shell] = []
        # A session that is never closed must leave nothing either.
        self._clean_up = weakref.finalize(self, _clean_up, bridge, folder, self._shells)
        try:
            bridge.run("shell", f"mkdir -p {folder}")
            bridge.run("push", str(runner), f"{folder}/runner")
            self._push(opening.file_name, opening.library.content)
            if opening.weights is not None:
                self._push("weights", opening.weights)
            self.invoke(0, (), Timing(repeats=0))
        except BaseException:
            self.close()
            raise

    def invoke(self, scalars: int, buffers: Sequence[Buffer], timing: Timing) -> Outcome:
        opening = self._opening
        if self._has_died:
            opening.check_reopening()
        tick_buffer = _NONE if timing.tick_buffer is None else timing.tick_buffer
        library = (int(str(opening.library.arch), 16), len(opening.weights or b""), abi.BIND)
        call = (scalars, timing.repeats, timing.cold, tick_buffer, len(buffers))
        parts = [part for buffer in buffers for part in _travelling(buffer)]
        job = [_JOB.pack(math.ceil(self._bridge.timeout), *library, *call, opening.uri().encode())]
        job += [
            _BUFFER.pack(each.block.size, each.start, len(each), each.null, _fill(each)) for each in buffers
        ]
        result = self._run_job(b"".join([*job, *(part.tobytes() for part in parts)]))

        header = result[: _RESULT.size].ljust(_RESULT.size)
        simulated, unsigned_status, open_status, map_status, status, calls, *answers = _RESULT.unpack(header)
        position = _RESULT.size + calls * _CALL.size
        if len(result) != position + sum(part.size for part in parts):
            raise HvxError("the result from the device is truncated: check its cable and its free space")
        self._capabilities = Capabilities.of([None if a == _NONE else a for a in answers], bool(simulated))
        opening.check_chip(self._capabilities)
        if open_status != abi.OK:
            raise opening.error(open_status, unsigned_status, self._logged_reason())
        if map_status != abi.OK:
            raise opening.weights_error(map_status)
        if abi.is_fatal(status):
            self._end_runner()
        rows = list(_CALL.iter_unpack(result[_RESULT.size : position]))
        for part in parts:
            part[:] = np.frombuffer(result, np.uint8, part.size, position)
            position += part.size
        timed = timing.tick_buffer is not None and status == abi.OK
        ticks = tuple(transport.elapsed_ticks(readings) for _, readings in rows if timed)
        return Outcome(status, tuple(nanoseconds / 1e9 for nanoseconds, _ in rows), ticks)

    def capabilities(self) -> Capabilities:
        return self._capabilities

    def close(self) -> None:
        self._clean_up()

    def _push(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory(prefix="hvx-") as scratch:
            write_file(Path(scratch, name), content)
            self._bridge.run("push", str(Path(scratch, name)), f"{self._folder}/{name}")

    def _run_job(self, job: bytes) -> bytes:
        self._push("job", job)
        if not self._shells:
            self._shells.append(Shell(self._bridge, self._command))
        try:
            self._shells[0].do_job()
        except BaseException:
            self._end_runner()
            raise
        with tempfile.TemporaryDirectory(prefix="hvx-") as scratch:
            self._bridge.run("pull", f"{self._folder}/result", str(Path(scratch, "result")))
            return read_file(Path(scratch, "result"))

    def _end_runner(self) -> None:
        """The next call starts another, which has a new process on the DSP."""
        self._has_died = True
        self._shells.pop().end(_CLEANUP_SECONDS)

    def _logged_reason(self) -> str | None:
        """The DSP's loader tells only logcat why it failed."""
        with contextlib.suppress(HvxError):
            log = self._bridge.run("logcat", "-d", "-t", str(_LOG_LINES_READ), timeout=_CLEANUP_SECONDS)
            pattern = rf"[ac]dsp|fastrpc|dlopen|rtld|{re.escape(self._opening.file_name)}"
            if lines := [line for line in log.splitlines() if re.search(pattern, line, re.IGNORECASE)]:
                return "\n    ".join(["The latest that logcat says of the DSP:", *lines[-_LOG_LINES_SHOWN:]])
        return "`adb logcat` may have the loader's reason."


def _travelling(buffer: Buffer) -> list[NDArray[np.uint8]]:
    guards = [buffer.block[: buffer.start], buffer.block[buffer.start + len(buffer) :]]
    return guards if buffer._is_scratch else [buffer.block]


def _fill(buffer: Buffer) -> int:
    """The byte that stands for all those that do not travel."""
    return int(buffer.bytes[0]) if buffer._is_scratch else _NONE


def _clean_up(bridge: Bridge, folder: str, shells: list[Shell]) -> None:
    for shell in shells:
        shell.end(_CLEANUP_SECONDS)
    try:
        bridge.run("shell", f"rm -rf {folder}", timeout=_CLEANUP_SECONDS)
    except HvxError as error:
        print(f"hvx: warning: {folder} is left on the device: {error}", file=sys.stderr)
