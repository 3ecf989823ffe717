"""Showing on standard error that a long build or run is under way."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

import click

# A terminal gets one line that is rewritten, and a log gets a new one less often.
_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_LOG = 1.0, 15.0


class _Line:
    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty()
        self.interval = _SECONDS_ON_A_TERMINAL if self.is_terminal else _SECONDS_IN_A_LOG
        self.started = self.shown = time.monotonic()

    def show(self, text: str) -> None:
        if (now := time.monotonic()) - self.shown >= self.interval:
            self.shown, text = now, f"{text} ({now - self.started:.0f} s)"
            click.echo(f"\r\x1b[K{text}" if self.is_terminal else text, nl=not self.is_terminal, err=True)

    def clear(self) -> None:
        if self.is_terminal and self.shown != self.started:
            click.echo("\r\x1b[K", nl=False, err=True)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """It starts no thread, since the compiler forks."""
    from hvxdsl.compiler.build import progress
    from hvxdsl.graph import recording

    line = _Line()
    steps = recording.set(lambda done, total: line.show(f"Recorded {done} of {total} steps"))
    routines = progress.set(lambda done, total: line.show(f"Compiled {done} of {total} routines"))
    try:
        yield
    finally:
        recording.reset(steps)
        progress.reset(routines)
        line.clear()


@contextlib.contextmanager
def running(text: str) -> Iterator[None]:
    line, finished = _Line(), threading.Event()

    def tick() -> None:
        while not finished.wait(line.interval):
            line.show(text)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        line.clear()
