"""Which copies may still be in flight after some operations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import Buffer, Loop, Node, Pseudo, Routine, buffers_of
from hvxdsl.skel.dma import ENQUEUE, WAIT


class Copying(NamedTuple):
    """`buffers` are those that a copy may still own, and `waits` says whether any copy was awaited."""

    buffers: frozenset[Buffer] = frozenset()
    waits: bool = False


_of_routines: WeakKeyDictionary[Routine, Copying] = WeakKeyDictionary()


def copying_after(nodes: Iterable[Node], before: frozenset[Buffer] = frozenset()) -> Copying:
    buffers, waits = before, False
    for node in nodes:
        if isinstance(node, Loop):
            # It may not run at all, or run on other threads, so it ends no copy from before it.
            inner = copying_after(node.body)
            buffers, waits = buffers | inner.buffers, waits or inner.waits
        elif node.code is Pseudo.CALL:
            callee = node.args[0]
            if isinstance(callee, Routine):
                if callee not in _of_routines:
                    _of_routines[callee] = copying_after(callee.body)
                starts, waits = bool(_of_routines[callee].buffers), waits or _of_routines[callee].waits
            else:
                starts, waits = callee == ENQUEUE, waits or callee == WAIT
            if starts:
                buffers |= set(buffers_of(node))
            elif node.args == (WAIT, Linear(0)):
                buffers = frozenset()
    return Copying(buffers, waits)
