"""The type and the memory that each tensor is held in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import hvxdsl as hx
from hvxdsl.graph import sizes
from hvxdsl.graph.arithmetic import held_as
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import Imported
from hvxdsl.graph.integer_steps import byte_type, choose_bytes
from hvxdsl.graph.nodes import Check, Custom, Node
from hvxdsl.graph.placement import Placement, place_in_vtcm
from hvxdsl.graph.precision import Halves, choose_halves, kept_nodes
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.sizes import Symbol
from hvxdsl.graph.tile_layout import choose_tiled, tiles_shape
from hvxdsl.graph.tiling import TileStep, scratch_bytes, watched_halves
from hvxdsl.graph.views import View
from hvxdsl.ops.hmx.geometry import TILE_BYTES
from hvxdsl.skel.context import whole_vectors


@dataclass(frozen=True)
class Storage:
    settings: Settings
    halves: Halves
    bytes: frozenset[Node] = frozenset()
    vtcm: Placement = field(default_factory=Placement)
    spare_vtcm: int = 0  # The bytes that a step may take as its own scratch.
    tiled: frozenset[Node] = frozenset()  # The results that lie in the matrix unit's tiles.

    def dtype(self, node: Node) -> hx.DType:
        if node in self.bytes:
            return byte_type(node.dtype)
        return hx.f16 if node in self.halves.tensors else held_as(node.dtype)

    def factors(self, product: Node) -> hx.DType:
        return hx.f16 if product in self.halves.products else hx.f32

    def nbytes(self, node: Node) -> int:
        dtype = self.dtype(node)
        count = math.prod(tiles_shape(node, dtype)) if node in self.tiled else sizes.most(node.layout[0])
        return whole_vectors(max(count, 1) * dtype.size)


def _takes_vtcm(step: Step) -> bool:
    return step.is_winograd or (step.anchor is not None and isinstance(step.anchor.operation, Custom))


def plan_storage(imported: Imported, items: Sequence[Step | Symbol | Check], settings: Settings) -> Storage:
    g, outputs = imported.graph, [*imported.outputs.values()]
    steps = [each for each in items if isinstance(each, Step)]
    choose = watched_halves if settings.hmx else choose_halves
    kept = kept_nodes(imported, [node for step in steps for node in step.nodes], settings.keep_f32)
    halves = choose(steps, outputs).without(kept, steps) if settings.precision == "f16" else Halves()
    storage = Storage(settings, halves)
    if settings.precision == "int8":
        storage = replace(storage, bytes=choose_bytes(steps))
    scalars = [
        x for x in (*g.definitions.values(), *(each.value for each in g.checks)) if isinstance(x, View)
    ]
    room = settings.vtcm_bytes // (2 if any(map(_takes_vtcm, steps)) else 1)
    if any(isinstance(step, TileStep) for step in steps):
        room = min(room, settings.vtcm_bytes - scratch_bytes(settings) - TILE_BYTES)
    storage = replace(storage, tiled=choose_tiled(steps, outputs, storage.dtype, lambda node: True))
    unit = TILE_BYTES if settings.hmx else 1
    vtcm = place_in_vtcm(steps, outputs, scalars, room, lambda node: -(-storage.nbytes(node) // unit) * unit)
    tiled = choose_tiled(steps, outputs, storage.dtype, vtcm.offsets.__contains__)
    return replace(storage, vtcm=vtcm, spare_vtcm=settings.vtcm_bytes - vtcm.nbytes, tiled=tiled)
