"""The memory that belongs to one routine: its scratch and its tables."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Buffer, Node
from hvxdsl.compiler.passes.arena import plan_arena
from hvxdsl.compiler.passes.releases import add_releases
from hvxdsl.elf.signature import MAX_BUFFER_BYTES
from hvxdsl.errors import HvxError, Location, user_location
from hvxdsl.isa import Target
from hvxdsl.lang.tensors import Storage
from hvxdsl.skel.context import whole_vectors
from hvxdsl.skel.hmx import TILE_BYTES

MOST_VTCM_BYTES = 8 << 20


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    nbytes: int
    in_vtcm: bool


class OwnMemory:
    def __init__(self, threads: int, target: Target) -> None:
        self.threads = threads
        # If every size in VTCM is whole tiles, the arenas leave every tile aligned.
        self._vtcm_unit = TILE_BYTES if target.hmx else VECTOR_BYTES
        self.scratch: dict[Buffer, Location | None] = {}
        self.tables: dict[bytes, Storage] = {}

    def reserve(self, size: int, *, per_thread: bool, in_vtcm: bool, is_for_one_call: bool = False) -> Buffer:
        size += -size % (self._vtcm_unit if in_vtcm else 1)
        buffer = Buffer("scratch", whole_vectors(size), True, per_thread)
        buffer.in_vtcm, buffer.is_for_one_call = in_vtcm, is_for_one_call
        self.scratch[buffer] = user_location()
        return buffer

    def table(self, content: bytes) -> Storage:
        content = content.ljust(whole_vectors(len(content)), b"\0")
        buffer = Buffer("table", len(content), False, content=content)
        return self.tables.setdefault(content, Storage(buffer, "table"))

    def plan(self, nodes: list[Node], *, in_vtcm: bool) -> Arena:
        """Where the scratch buffers that the nodes use lie in one of the two memories."""
        if in_vtcm:
            add_releases(nodes, partial(self.reserve, VECTOR_BYTES, per_thread=True, in_vtcm=True))
        buffers = (each for each in self.scratch if each.in_vtcm == in_vtcm)
        sizes = {each: each.size * (self.threads if each.per_thread else 1) for each in buffers}
        offsets, total = plan_arena(nodes, sizes)
        if total > (MOST_VTCM_BYTES if in_vtcm else MAX_BUFFER_BYTES):
            raise HvxError(
                f"the scratch in VTCM takes {total:,} bytes at once, but no chip has more than 8 MiB"
                if in_vtcm
                else f"the workspace takes {total:,} bytes, but must be under 2 GiB",
                location=self.scratch[max(offsets, key=offsets.__getitem__)],
            )
        return Arena(offsets, total, in_vtcm)
