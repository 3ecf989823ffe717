"""Recording the calls for a step on the matrix unit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.graph import nodes
from hvxdsl.graph.arithmetic import Formula
from hvxdsl.graph.byte_tiles import ByteProduct, WeightedSum, flipped
from hvxdsl.graph.integer_steps import byte_type
from hvxdsl.graph.memory import Memory, held
from hvxdsl.graph.prologues import Chain
from hvxdsl.graph.tile_layout import tiles_shape
from hvxdsl.graph.tiling import Prologue, TileStep, geometry_of
from hvxdsl.graph.views import View
from hvxdsl.ops.convolution import convolve_tiles
from hvxdsl.ops.elements import tensors_in
from hvxdsl.ops.hmx import attention, matrices, moments
from hvxdsl.ops.hmx.geometry import TILE_BYTES
from hvxdsl.ops.hmx.packing import pack_right, pack_taps
from hvxdsl.ops.hmx.product import Product, run_product
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.views import rearranged

hmx_product = hx.function(run_product)
hmx_convs = hx.function(convolve_tiles)
hmx_matmuls = hx.function(matrices.multiply)
hmx_attention = hx.function(attention.attend)
column_norm = hx.function(moments.column_norm)
clear_moments = hx.function(moments.clear_moments)
affine_of = hx.function(moments.affine_of)


@hx.function
def hmx_of_tensors(
    k: hx.Builder, y: hx.Tensor, a: hx.Tensor, b: hx.Tensor, transposed: bool, epilogue: Stage, vtcm: int
) -> None:
    matrices.multiply(k, y, a, pack_right(k, b, transposed), epilogue, vtcm)


def record_tile_step(memory: Memory, step: TileStep, result: View, operands: Sequence[Any]) -> None:
    assert step.anchor is not None
    k, how, (x, w, *_) = memory.k, step.anchor.operation, step.factors
    vtcm, epilogue = (
        memory.storage.spare_vtcm - TILE_BYTES,
        Stage(step.formula if step.chain else None, operands),
    )
    if isinstance(how, nodes.Attention):
        y = memory.place(result.moved(-2, -3) if result.rank > 2 else result)
        query, key, value, *mask = map(memory.tensor, step.anchor.inputs)
        hmx_attention(k, y, query, key, value, how.scale, mask[0] if mask else None, False, vtcm)
        return
    y, source = memory.place(result), memory.tensor(x, byte_type(x.dtype) if step.bytes else None)
    source = rearranged(source, [None] * (len(y.shape) - len(source.shape)) + [*range(len(source.shape))])
    if step.is_simple:
        _record_simple(memory, step, y, source, epilogue, vtcm)
    elif isinstance(how, nodes.Conv):
        layout = how.groups, how.stride, how.dilation, how.transposed
        taps = memory.once((w, layout, hx.f16), lambda: ops.pack_filter(k, held(w.numbers, hx.f16), *layout))
        assert isinstance(taps.weights, ops.Weights)
        hmx_convs(
            k,
            Product(y, source, taps.weights.panels, taps.geometry, epilogue=epilogue, vtcm=vtcm),
            taps,
            how.padding,
        )
    elif w.numbers is None:
        assert isinstance(how, nodes.MatMul)
        hmx_of_tensors(k, y, source, memory.tensor(w), how.transposed, epilogue, vtcm)
    else:
        packed = memory.once(("packed", w, hx.f16), lambda: ops.pack_weights(k, held(w.numbers, hx.f16)))
        hmx_matmuls(k, y, source, packed.panels, epilogue, vtcm)


def _record_simple(
    memory: Memory, step: TileStep, y: hx.Tensor, source: hx.Tensor, epilogue: Stage, vtcm: int
) -> None:
    assert step.anchor is not None
    k, how, (x, w), storage = memory.k, step.anchor.operation, step.factors[:2], memory.storage
    geometry = geometry_of(step.anchor, hx.u8 if step.bytes else hx.f16)
    origin = [-each for each in how.padding] if isinstance(how, nodes.Conv) else [0, 0]
    if step.bytes:
        product = Product(y, source, pack_taps(k, step.bytes.taps, geometry), geometry, origin, vtcm=vtcm)
        product = _in_bytes(memory, step.bytes, product)
    else:
        taps = w.pick([2, 3, 1, 0]) if isinstance(how, nodes.Conv) else w.with_rank(4)
        panels = memory.once((taps, geometry), lambda: pack_taps(k, held(taps.numbers, hx.f16), geometry))
        prologue = Stage() if step.prologue is None else _prologue(memory, step.prologue)
        product = Product(y, source, panels, geometry, origin, epilogue, prologue, vtcm)
    if step.is_measured and y.dtype is hx.f16:
        sums = memory.once((step.result, "moments"), lambda: moments.new_moments(k, y.max_shape[-1]))
        clear_moments(k, sums)
        product = replace(product, moments=sums)
    held_as = [
        x.node,
        step.result,
        *(each.node for each in (step.bytes.rest if step.bytes else step).operands),
    ]
    tiles = {
        at: memory.buffer(node).view(tiles_shape(node, geometry.dtype))
        for at, node in enumerate(held_as, -1)
        if node in storage.tiled
    }
    hmx_product(k, replace(product, x_tiles=tiles.pop(-1, None), output_tiles=tiles))


def _in_bytes(memory: Memory, how: ByteProduct, product: Product) -> Product:
    rest, lowest = how.rest, int(np.iinfo(how.rest.nodes[0].dtype).min)
    epilogue = Stage(_Lowered(rest.formula, lowest), [*map(memory.operand, rest.operands)])
    if not rest.chain and product.y.dtype.size == 1:
        epilogue = Stage(flipped if lowest else None, is_narrow=True)
    elif (weighted := WeightedSum.of(rest)) and all(
        each.dtype.size == 1 for each in tensors_in([product.y, *epilogue.operands])
    ):
        epilogue = replace(epilogue, function=weighted, is_narrow=True)
    prologue = Stage(flipped if product.x.dtype is hx.i8 else None, is_narrow=True)
    return replace(
        product, epilogue=epilogue, prologue=prologue, fill=how.zero, tables=memory.k.weights(how.tables)
    )


@dataclass(frozen=True)
class _Lowered:
    formula: Formula
    lowest: int

    def __call__(self, value: hx.Vector, *operands: Any) -> Any:
        return self.formula(value + self.lowest, *operands)


def _prologue(memory: Memory, prologue: Prologue) -> Stage:
    operands = [memory.tensor(x.pick([-1])) for x in prologue.operands]
    if (norm := prologue.norm) is not None:
        operands[:0] = memory.once(norm, lambda: _affine(memory, norm))
    count, is_normalised = 1 + len(prologue.operands), norm is not None
    chain = Chain.of(prologue.step.formula, prologue.position, count, is_normalised=is_normalised)
    return Stage(chain, operands, takes_pairs=chain.snake is not None)


def _affine(memory: Memory, norm: nodes.Node) -> list[hx.Tensor]:
    how, x = norm.operation, memory.tensor(norm.inputs[0].pick([-2, -1]))
    assert isinstance(how, nodes.Norm)
    affine = memory.k.scratch(hx.f32, (2, x.shape[1]))
    # The product that made it may have gathered its moments.
    sums = memory.once((norm.inputs[0].node, "moments"), lambda: None)
    if sums is None or not norm.inputs[0].is_whole or norm.shape[-1] != norm.inputs[0].node.shape[-1]:
        column_norm(memory.k, affine, x, how.epsilon, centred=how.centred)
    else:
        affine_of(memory.k, affine, sums, x.shape[0], how.epsilon, centred=how.centred)
    return [affine.at(0), affine.at(1)]
