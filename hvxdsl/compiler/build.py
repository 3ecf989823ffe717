"""Compiling every routine that some kernels call: each distinct one once, from the cache or on all cores."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import marshal
import multiprocessing
import os
import signal
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextvars import ContextVar
from pathlib import Path

from hvxdsl.cache import Store
from hvxdsl.collector import collector_paused
from hvxdsl.compiler.driver import compile_routine
from hvxdsl.compiler.dump import is_dumping
from hvxdsl.compiler.ir.canonical import Canonical, canonical
from hvxdsl.compiler.ir.nodes import Routine, operations
from hvxdsl.compiler.passes.streams import mark_fed_routines
from hvxdsl.compiler.registers.frame import MOST_FRAME_BYTES
from hvxdsl.errors import HvxError
from hvxdsl.skel import Options
from hvxdsl.skel.routines import Code, Compiled

STORE = Store("routines")
# Whoever sets this is told how many routines have been compiled, and of how many.
progress: ContextVar[Callable[[int, int], object]] = ContextVar("progress", default=lambda done, total: None)

_SOURCES = ("compiler", "asm", "isa", "encoders", "skel")
# Starting processes takes about as long as compiling this many operations.
_WORTH_A_PROCESS = 300

_Job = Callable[[], Code]
_inherited: Sequence[_Job] = ()  # Set in each process of the pool.


def build(kernels: Sequence[Routine], options: Options) -> list[Compiled]:
    forms: dict[Routine, Canonical] = {}

    def survey(routine: Routine) -> None:
        if routine not in forms:
            forms[routine] = canonical(routine)
            for callee in forms[routine].callees:
                survey(callee)

    with collector_paused():
        mark_fed_routines(kernels)
        for kernel in kernels:
            survey(kernel)
        codes = _codes({form.digest: (routine, form) for routine, form in forms.items()}, options)
    linked: dict[object, Compiled] = {}

    @functools.cache
    def link(routine: Routine) -> Compiled:
        form = forms[routine]
        parts = (routine.name, tuple(form.places), tuple(map(link, form.callees)))
        return linked.setdefault((form.digest, parts), Compiled(parts[0], codes[form.digest], *parts[1:]))

    compiled = [link(kernel) for kernel in kernels]
    for kernel, each in zip(kernels, compiled, strict=True):
        _check_stack(each, kernel)
    return compiled


def _codes(distinct: Mapping[str, tuple[Routine, Canonical]], options: Options) -> dict[str, Code]:
    settings = f"{_compiler_digest()} {options.target!r} {options.opt} "
    keys = {digest: hashlib.sha256((settings + digest).encode()).hexdigest() for digest in distinct}
    stored = {digest: None if is_dumping() else STORE.fetch(key) for digest, key in keys.items()}
    codes = {digest: Code(*marshal.loads(zlib.decompress(each))) for digest, each in stored.items() if each}
    sizes = {digest: len(operations(distinct[digest][0].body)) for digest in distinct if digest not in codes}
    # The longest go first, so that the cores finish together.
    missing = list(sizes) if is_dumping() else sorted(sizes, key=sizes.__getitem__, reverse=True)
    jobs = [functools.partial(compile_routine, *distinct[digest], options) for digest in missing]
    is_worth_sharing = sum(sizes[digest] for digest in missing[1:]) > _WORTH_A_PROCESS and not is_dumping()
    for done, code in enumerate(_run(jobs, _cores() if is_worth_sharing else 1)):
        codes[missing[done]] = code
        STORE.store(keys[missing[done]], zlib.compress(marshal.dumps(dataclasses.astuple(code)), 1))
        progress.get()(done + 1, len(jobs))
    return codes


def _cores() -> int:
    """Only a fork has the recordings without pickling them, and a pool's own worker may not fork."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return len(os.sched_getaffinity(0)) if can_fork else 1


def _run(jobs: Sequence[_Job], cores: int) -> Iterator[Code]:
    if cores == 1:
        yield from (job() for job in jobs)
        return
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(min(cores, len(jobs)), context, _inherit, (jobs,)) as pool:
        try:
            yield from pool.map(_run_inherited, range(len(jobs)))
        finally:
            pool.shutdown(cancel_futures=True)


def _inherit(jobs: Sequence[_Job]) -> None:
    global _inherited
    _inherited = jobs
    # Ctrl-C reaches the whole group, and the parent reports it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_inherited(index: int) -> Code:
    return _inherited[index]()


@functools.cache
def _compiler_digest() -> str:
    """Of the source that turns a recording into bytes, so that no edit or upgrade can meet a stale entry."""
    digest, package = hashlib.sha256(sys.version.encode()), Path(__file__).parent.parent
    for path in sorted(path for name in _SOURCES for path in (package / name).rglob("*")):
        if path.suffix in (".py", ".json"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _check_stack(compiled: Compiled, kernel: Routine) -> None:
    @functools.cache
    def deepest(routine: Compiled) -> tuple[int, tuple[str, ...]]:
        size, names = max(map(deepest, routine.callees), default=(0, ()))
        return routine.code.stack_bytes + size, (routine.name, *names)

    size, names = deepest(compiled)
    if compiled.callees and size > MOST_FRAME_BYTES:
        raise HvxError(
            f"the calls {' > '.join(names)} need {size:,} bytes of stack, but may use {MOST_FRAME_BYTES:,}",
            location=kernel.location,
            hint="Keep fewer vectors live across calls, or hold them in k.scratch.",
        )
