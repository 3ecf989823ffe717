"""Recording the calls for a step on the matrix unit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.graph import nodes
from hvxdsl.graph.arithmetic import Formula, Term
from hvxdsl.graph.memory import Memory, held
from hvxdsl.graph.tiling import Prologue, TileStep
from hvxdsl.graph.views import View
from hvxdsl.ops.convolution import convolve_tiles
from hvxdsl.ops.hmx import attention, matrices, moments
from hvxdsl.ops.hmx.geometry import TILE_BYTES
from hvxdsl.ops.hmx.packing import pack_right
from hvxdsl.ops.hmx.product import Product
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.views import rearranged

hmx_conv = hx.function(convolve_tiles)
hmx_matmul = hx.function(matrices.multiply)
hmx_attention = hx.function(attention.attend)
column_norm = hx.function(moments.column_norm)


@hx.function
def hmx_product(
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
    y, source = memory.place(result), memory.tensor(x)
    if isinstance(how, nodes.Conv):
        layout = how.groups, how.stride, how.dilation, how.transposed
        taps = memory.once((w, layout, hx.f16), lambda: ops.pack_filter(k, held(w.numbers, hx.f16), *layout))
        assert isinstance(taps.weights, ops.Weights)
        prologue = Stage() if step.prologue is None else _prologue(memory, step.prologue)
        whole = Product(y, source, taps.weights.panels, taps.geometry, (0, 0), epilogue, prologue, vtcm)
        hmx_conv(k, whole, taps, how.padding)
        return
    assert isinstance(how, nodes.MatMul)
    source = rearranged(source, [None] * (len(y.shape) - len(source.shape)) + [*range(len(source.shape))])
    if w.numbers is None:
        hmx_product(k, y, source, memory.tensor(w), how.transposed, epilogue, vtcm)
    else:
        packed = memory.once(("packed", w, hx.f16), lambda: ops.pack_weights(k, held(w.numbers, hx.f16)))
        hmx_matmul(k, y, source, packed.panels, epilogue, vtcm)


def _prologue(memory: Memory, prologue: Prologue) -> Stage:
    operands = [memory.tensor(x.pick([-1])) for x in prologue.operands]
    if (norm := prologue.norm) is not None:
        operands[:0] = memory.once(norm, lambda: _affine(memory, norm))
    return Stage(_Prologue(prologue.step.formula, prologue.position, prologue.norm is not None), operands)


def _affine(memory: Memory, norm: nodes.Node) -> list[hx.Tensor]:
    how, x = norm.operation, memory.tensor(norm.inputs[0].pick([-2, -1]))
    assert isinstance(how, nodes.Norm)
    affine = memory.k.scratch(hx.f32, (2, x.shape[1]))
    column_norm(memory.k, affine, x, how.epsilon, centred=how.centred)
    return [affine.at(0), affine.at(1)]


@dataclass(frozen=True)
class _Prologue:
    """Of the source, then a norm's scale and shift if it has one, and then the formula's other arguments."""

    formula: Formula
    position: int
    is_normalised: bool

    def __call__(self, value: Any, *others: Any) -> Any:
        if not self.is_normalised:
            return self.formula(*others[: self.position], value, *others[self.position :])
        scale, shift, *operands = others
        operands.insert(self.position, None)
        terms, current, count = [*self.formula.terms], self.position, len(operands)
        # A gain and a bias join the scale and the shift, outside the loop.
        while terms and (other := _other_argument(terms, current, count)) is not None:
            operand = other[0] if isinstance(other, tuple) else operands[other]
            is_gain = terms.pop(0).function == "multiply"
            scale, shift = (scale * operand, shift * operand) if is_gain else (scale, shift + operand)
            current = len(operands)
            operands.append(None)
        operands[current] = value * hx.normalise(scale) + hx.normalise(shift)
        return Formula(tuple(terms))(*operands) if terms else operands[current]


def _other_argument(terms: Sequence[Term], current: int, operands: int) -> int | tuple[float] | None:
    """The operand or number by which the first term scales or shifts a value that no other term reads."""
    first, *rest = terms
    others = [each for each in first.arguments if each != current]
    if first.function not in ("add", "multiply") or len(others) != 1:
        return None
    is_shared = any(current in term.arguments for term in rest)
    return None if is_shared or (isinstance(others[0], int) and others[0] >= operands) else others[0]
