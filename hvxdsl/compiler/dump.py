"""The names of the passes, and showing what each of them leaves."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Node
from hvxdsl.compiler.ir.printer import format_nodes


class Pass(enum.Enum):
    """In the order in which they run."""

    TRACE = "trace"
    PEEL = "peel"
    FLOATS = "floats"
    THREADS = "threads"
    LOWER = "lower"
    PIPELINE = "pipeline"
    CONTROL = "control"
    SPILL = "spill"
    COALESCE = "coalesce"
    SCHEDULE = "schedule"
    ALLOCATE = "allocate"


_writers: ContextVar[Mapping[Pass, Callable[[str], object]]] = ContextVar("dump")


@contextmanager
def dumping(passes: Iterable[Pass], write: Callable[[str], object]) -> Iterator[None]:
    """Within it, each run of one of these passes gives `write` its result as text."""
    token = _writers.set(dict.fromkeys(passes, write))
    try:
        yield
    finally:
        _writers.reset(token)


def is_dumping() -> bool:
    return bool(_writers.get({}))


def dump(done: Pass, nodes: list[Node], registers: Mapping[Value, int] | None = None) -> None:
    if write := _writers.get({}).get(done):
        text = format_nodes(nodes, scheduled=done in (Pass.SCHEDULE, Pass.ALLOCATE), registers=registers)
        write(f"// after {done.value}\n{text}")
