"""Running the adb program: single commands, and a shell command that stays to be talked to."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import subprocess
import tempfile
import threading

from hvxdsl.errors import HvxError

# What a shell reports for a program that its own alarm ended.
_ALARM_STATUS = 128 + 14
_STATE_ADVICE = {
    "unauthorized": "accept the USB debugging prompt on its screen",
    "offline": "plug it in again, or run `adb reconnect`",
    "no": "give your user access to USB devices",
}


class Bridge:
    """The way to one device."""

    def __init__(self, serial: str | None, timeout: float) -> None:
        if not 0 < timeout < 2**31:
            raise HvxError(f"the timeout is {timeout}, but must be a positive number of seconds")
        program = shutil.which(os.environ.get("HVXDSL_ADB") or "adb")
        if program is None:
            raise HvxError("adb was not found: install Android's platform-tools and put adb on PATH")
        self.timeout = timeout
        self.command = [program]
        self.command += ["-s", self._choose_device(serial or os.environ.get("ANDROID_SERIAL"))]

    def run(self, *arguments: str, timeout: float | None = None) -> str:
        timeout = timeout or self.timeout
        # Files, not pipes: the server that adb may start would hold a pipe open for ever.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                status = subprocess.call(
                    [*self.command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=timeout,
                )
            except subprocess.TimeoutExpired:
                status = _ALARM_STATUS
            except OSError as error:
                raise HvxError(f"cannot run {self.command[0]}: {error.strerror}") from None
            output.seek(0)
            text = output.read()
        if status:
            raise _failure(arguments[0], status, text, timeout)
        return text

    def _choose_device(self, wanted: str | None) -> str:
        rows = [line.split() for line in self.run("devices").splitlines() if "\t" in line]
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


class Shell:
    """A program on the device that does one job for each line that it reads, and then prints "done"."""

    def __init__(self, bridge: Bridge, command: str) -> None:
        self._timeout = bridge.timeout
        self._process = subprocess.Popen(
            [*bridge.command, "shell", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def do_job(self) -> None:
        printed: list[str] = []
        assert self._process.stdin is not None
        try:
            # If it has ended, what it printed says why.
            with contextlib.suppress(OSError):
                print(file=self._process.stdin, flush=True)
            while (line := self._lines.get(timeout=self._timeout)).strip() != "done":
                if not line:
                    raise _failure("shell", self._process.wait(), "".join(printed), self._timeout)
                printed.append(line)
        except BaseException as error:
            self._process.kill()
            if isinstance(error, queue.Empty):
                raise _failure("shell", _ALARM_STATUS, "", self._timeout) from None
            raise

    def end(self, timeout: float) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        self._process.kill()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for line in output:
                self._lines.put(line)
        self._lines.put("")


def _failure(verb: str, status: int, printed: str, timeout: float) -> HvxError:
    if status == _ALARM_STATUS:
        return HvxError(f"adb {verb} timed out after {timeout:g} s; if the work is long, raise --timeout")
    return HvxError(f"adb {verb} failed with status {status}: {' '.join(printed.split())}")
