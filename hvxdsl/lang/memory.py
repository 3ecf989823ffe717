"""The memory that belongs to one routine: its scratch and its tables."""

from __future__ import annotations

from hvxdsl.compiler.ir.nodes import Buffer, Node
from hvxdsl.compiler.passes.arena import plan_arena
from hvxdsl.elf.signature import MAX_BUFFER_BYTES
from hvxdsl.errors import HvxError, Location, user_location
from hvxdsl.lang.tensors import Storage
from hvxdsl.skel.context import whole_vectors


class OwnMemory:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.scratch: dict[Buffer, Location | None] = {}
        self.tables: dict[bytes, Storage] = {}

    def reserve(self, size: int, *, per_thread: bool = False, is_for_one_call: bool = False) -> Buffer:
        buffer = Buffer("scratch", whole_vectors(size), True, per_thread, is_for_one_call=is_for_one_call)
        self.scratch[buffer] = user_location()
        return buffer

    def table(self, content: bytes) -> Storage:
        content = content.ljust(whole_vectors(len(content)), b"\0")
        return self.tables.setdefault(
            content, Storage(Buffer("table", len(content), False, content=content), "table")
        )

    def plan(self, nodes: list[Node]) -> tuple[dict[Buffer, int], int]:
        """Where each scratch buffer that the nodes use lies in their arena, and its size."""
        sizes = {buffer: buffer.size * (self.threads if buffer.per_thread else 1) for buffer in self.scratch}
        offsets, total = plan_arena(nodes, sizes)
        if total > MAX_BUFFER_BYTES:
            raise HvxError(
                f"the workspace takes {total:,} bytes, but must be under 2 GiB",
                location=self.scratch[max(offsets, key=offsets.__getitem__)],
            )
        return offsets, total
