"""Calls the DSP of an Android device: pushes the library, a job and the runner, and pulls the result.

Each call has a folder of its own on the device, which is removed however the call ends. The job is a
header, a row for each buffer, then each buffer with its guards. The result is a header, a row for
each call, then the buffers again. c/runner.c has the same layouts.
"""

from __future__ import annotations

import math
import os
import secrets
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hvxdsl.elf.shared import SharedObject
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import transport
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.native import build_runner
from hvxdsl.fastrpc.transport import Capabilities, Outcome, Timing
from hvxdsl.files import read_file, write_file
from hvxdsl.skel import abi

_DEVICE_FOLDER = "/data/local/tmp"
_JOB, _BUFFER = struct.Struct("<6I512s"), struct.Struct("<4I")
_RESULT, _CALL = struct.Struct("<8I"), struct.Struct(f"<Q{abi.TICK_BYTES}s")
_NONE = 0xFFFFFFFF
_CLEANUP_SECONDS = 15
# What a shell reports for a program that its own alarm ended.
_ALARM_STATUS = 128 + 14
_STATE_ADVICE = {
    "unauthorized": "accept the USB debugging prompt on its screen",
    "offline": "plug it in again, or run `adb reconnect`",
    "no": "give your user access to USB devices",
}


class AdbTransport:
    def __init__(self, library: SharedObject, entry: str, serial: str | None, timeout: float) -> None:
        if not 0 < timeout < 2**31:
            raise HvxError(f"the timeout is {timeout}, but must be a positive number of seconds")
        program = shutil.which(os.environ.get("HVXDSL_ADB") or "adb")
        if program is None:
            raise HvxError("adb was not found: install Android's platform-tools and put adb on PATH")
        self._library = library
        self._file_name = transport.library_file_name(entry)
        self._uri = abi.uri(self._file_name, entry)
        self._timeout = timeout
        self._command = [program]
        self._command += ["-s", self._choose_device(serial or os.environ.get("ANDROID_SERIAL"))]
        self._runner = build_runner()
        self._capabilities: Capabilities | None = None

    def invoke(self, scalars: int, buffers: Sequence[Buffer], timing: Timing) -> Outcome:
        tick_buffer = _NONE if timing.tick_buffer is None else timing.tick_buffer
        settings = (math.ceil(self._timeout), scalars, timing.repeats, timing.cold, tick_buffer, len(buffers))
        job = [_JOB.pack(*settings, self._uri.encode())]
        job += [_BUFFER.pack(buffer.block.size, buffer.start, len(buffer), buffer.null) for buffer in buffers]
        job += [buffer.block.tobytes() for buffer in buffers]
        result = self._run_job(b"".join(job))

        header = result[: _RESULT.size].ljust(_RESULT.size)
        simulated, unsigned_status, open_status, status, calls, *answers = _RESULT.unpack(header)
        position = _RESULT.size + calls * _CALL.size
        if len(result) != position + sum(buffer.block.size for buffer in buffers):
            raise HvxError("the result from the device is truncated: check its cable and its free space")
        if open_status != abi.OK:
            raise transport.open_error(self._library.name, open_status, unsigned_status)
        self._capabilities = Capabilities.of([None if a == _NONE else a for a in answers], bool(simulated))
        rows = list(_CALL.iter_unpack(result[_RESULT.size : position]))
        for buffer in buffers:
            buffer.block[:] = np.frombuffer(result, np.uint8, buffer.block.size, position)
            position += buffer.block.size
        timed = timing.tick_buffer is not None and status == abi.OK
        ticks = tuple(transport.elapsed_ticks(readings) for _, readings in rows if timed)
        return Outcome(status, tuple(nanoseconds / 1e9 for nanoseconds, _ in rows), ticks)

    def capabilities(self) -> Capabilities:
        if self._capabilities is None:
            self.invoke(0, (), Timing(repeats=0))
        assert self._capabilities is not None
        return self._capabilities

    def close(self) -> None:
        """Nothing stays on the device between calls."""

    def _choose_device(self, wanted: str | None) -> str:
        rows = [line.split() for line in self._adb("devices").splitlines() if "\t" in line]
        states = {row[0]: row[1] for row in rows if len(row) > 1}
        if not states:
            raise HvxError("no device is attached: plug one in, turn on USB debugging, and see `adb devices`")
        if wanted is None:
            ready = [serial for serial, state in states.items() if state == "device"]
            if len(ready) > 1:
                raise HvxError(
                    f"several devices are attached ({', '.join(ready)}): pick one with --device adb:SERIAL"
                )
            wanted = (ready or list(states))[0]
        if wanted not in states:
            raise HvxError(f"no device {wanted!r} is attached: pick one of {', '.join(states)}")
        if states[wanted] != "device":
            advice = _STATE_ADVICE.get(states[wanted], "start Android on it")
            raise HvxError(f"the device {wanted} is not ready ({states[wanted]}): {advice}")
        return wanted

    def _run_job(self, job: bytes) -> bytes:
        folder = f"{_DEVICE_FOLDER}/hvx-{secrets.token_hex(8)}"
        search = shlex.quote(f"{folder};{transport.SYSTEM_SEARCH_PATH}")
        run = f"ADSP_LIBRARY_PATH={search} DSP_LIBRARY_PATH={search} ./runner job result"
        with tempfile.TemporaryDirectory(prefix="hvx-") as scratch:
            library, job_file, result = (Path(scratch, name) for name in (self._file_name, "job", "result"))
            write_file(library, self._library.content)
            write_file(job_file, job)
            try:
                self._adb("shell", f"mkdir -p {folder}")
                for file in (self._runner, library, job_file):
                    self._adb("push", str(file), f"{folder}/{file.name}")
                self._adb("shell", f"cd {folder} && chmod 755 runner && {run}")
                self._adb("pull", f"{folder}/result", str(result))
            finally:
                try:
                    self._adb("shell", f"rm -rf {folder}", timeout=_CLEANUP_SECONDS)
                except HvxError as error:
                    print(f"hvx: warning: {folder} is left on the device: {error}", file=sys.stderr)
            return read_file(result)

    def _adb(self, *arguments: str, timeout: float | None = None) -> str:
        timeout = timeout or self._timeout
        late = HvxError(
            f"adb {arguments[0]} timed out after {timeout:g} s; if the work is long, raise --timeout"
        )
        # Files, not pipes: the server that adb may start would hold a pipe open for ever.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                status = subprocess.call(
                    [*self._command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=timeout,
                )
            except subprocess.TimeoutExpired:
                raise late from None
            except OSError as error:
                raise HvxError(f"cannot run {self._command[0]}: {error.strerror}") from None
            output.seek(0)
            text = output.read()
        if status == _ALARM_STATUS:
            raise late
        if status:
            raise HvxError(f"adb {arguments[0]} failed with status {status}: {' '.join(text.split())}")
        return text
