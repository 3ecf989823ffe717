"""What `--hmx` puts on the matrix unit, what it fuses in front of that, and what it holds in f16."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

import hvxdsl as hx
from hvxdsl.graph import nodes, sizes
from hvxdsl.graph.byte_tiles import ByteProduct, byte_product
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import Imported
from hvxdsl.graph.nodes import Check, Node
from hvxdsl.graph.precision import ONLY_F32, Halves, delicate_nodes, is_weighty, kept_nodes
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.sizes import Symbol, most
from hvxdsl.graph.views import View
from hvxdsl.ops.hmx.attention import tallest
from hvxdsl.ops.hmx.blocking import fits
from hvxdsl.ops.hmx.geometry import DEFAULT_VTCM, TILE_BYTES, Geometry, Taps

# A tile has room for 1,024 weights. With few of them in use, HVX is as fast.
_FEWEST_GROUP_WEIGHTS = 64
# The largest weight must be a normal f16, with room for a few bits' worth of smaller ones.
_WEIGHT_RANGE = 2.0**-10, float(np.finfo(np.float16).max)
_DECISIONS = frozenset({"floor", "ceil", "round", "truncate", "equal", "atan_of_ratio", "atan"})
_MOST_THREADS = 4

Item = Step | Symbol | Check


@dataclass(frozen=True)
class Prologue:
    """The step that makes a convolution's input, which is then never stored."""

    source: View  # In the shape of that input.
    norm: Node | None  # Down each channel of the source, before the chain.
    step: Step
    position: int  # Of the source among the formula's arguments. The others have one value for each channel.

    @property
    def operands(self) -> list[View]:
        operands = self.step.operands
        return operands if self.step.anchor else [*operands[: self.position], *operands[self.position + 1 :]]


@dataclass(eq=False)
class TileStep(Step):
    """Its anchor is a product that runs on the matrix unit."""

    bytes: ByteProduct | None = None
    prologue: Prologue | None = None
    planes: View | None = None  # An image with its channels first, which stands in for a copy with them last.
    is_measured: bool = False  # Whether a prologue needs the moments of its result's columns.

    @property
    def is_winograd(self) -> bool:
        return False

    @property
    def is_simple(self) -> bool:
        """Whether it is one product, with constant weights."""
        assert self.anchor is not None
        how, w = self.anchor.operation, self.anchor.inputs[1]
        if isinstance(how, nodes.Conv):
            return how.groups == 1 and not how.transposed
        return isinstance(how, nodes.MatMul) and w.rank == 2 and w.numbers is not None

    @property
    def factors(self) -> list[View]:
        assert self.anchor is not None
        first, *others = self.anchor.inputs[:3]
        return [
            self.prologue.source if self.prologue else first if self.planes is None else self.planes,
            *others,
        ]

    @property
    def reads(self) -> list[View]:
        return [self.factors[0], *super().reads[1:], *(self.prologue.operands if self.prologue else ())]


def scratch_bytes(settings: Settings) -> int:
    """The VTCM that each step on the unit can count on."""
    return min(DEFAULT_VTCM, settings.vtcm_bytes - TILE_BYTES)


def geometry_of(node: Node, dtype: hx.DType = hx.f16) -> Geometry:
    how, (x, w) = node.operation, node.inputs[:2]
    if not isinstance(how, nodes.Conv):
        return Geometry(dtype, most(x.shape[-1]))
    axes = []
    for count, stride, dilation in zip(map(most, w.shape[2:]), how.stride, how.dilation, strict=True):
        is_phased = how.transposed and stride > 1
        axes.append(
            Taps(((count - 1) * dilation + stride) // stride) if is_phased else Taps(count, stride, dilation)
        )
    return Geometry(dtype, most(x.shape[-1]) // how.groups, *axes)


def _suits(node: Node, vtcm: int) -> bool:
    how = node.operation
    if not isinstance(how, nodes.MatMul | nodes.Conv | nodes.Attention):
        return False
    if any(x.node.peak or not x.is_float for x in node.inputs[:3]) or not is_weighty(node.inputs[1]):
        return False
    if isinstance(how, nodes.Attention):
        (keys, depth), features = map(most, node.inputs[1].shape[-2:]), most(node.shape[-1])
        return tallest(keys, depth, features, vtcm // _MOST_THREADS) > 0
    w = node.inputs[1]
    if isinstance(how, nodes.Conv) and (
        most(w.count) < _FEWEST_GROUP_WEIGHTS * how.groups
        or (most(w.shape[0]), w.shape[1]) == (how.groups, 1)
    ):
        return False
    weights, (least, largest) = w.compact().numbers, _WEIGHT_RANGE
    is_held = weights is None or least <= max(weights.max(), -weights.min()) < largest
    return is_held and fits(geometry_of(node), vtcm)


def _ancestors(roots: Iterable[Node], live: Sequence[Node], stops: tuple[type, ...] = ()) -> set[Node]:
    found = set(roots)
    for node in reversed(live):
        if node in found and not isinstance(node.operation, stops):
            found.update(x.node for x in node.inputs)
    return found


def _sensitive(imported: Imported, live: Sequence[Node]) -> set[Node]:
    """All that a size depends on, and the last product before a decision, a running sum or a phase."""

    def feeding(functions: Container[object], *kinds: type) -> set[Node]:
        readers = (
            node
            for node in live
            if isinstance(node.operation, kinds) or getattr(node.operation, "function", None) in functions
        )
        stops = (nodes.MatMul, nodes.Conv, nodes.Attention, nodes.Norm, nodes.Recurrence)
        return _ancestors(readers, live, stops)

    # The sine of a convolution is an activation, such as Snake. That of a matrix product is a phase.
    phases = {node for node in feeding({"sin", "cos"}) if isinstance(node.operation, nodes.MatMul)}
    deciding = _ancestors((x.node for x in imported.graph.definitions.values()), live)
    return deciding | phases | feeding(_DECISIONS, nodes.RunningSum, nodes.Ranking)


def _scalars(imported: Imported) -> list[View]:
    g = imported.graph
    return [x for x in (*g.definitions.values(), *(each.value for each in g.checks)) if isinstance(x, View)]


def use_matrix_unit(
    imported: Imported, items: Sequence[Item], outputs: Sequence[View], settings: Settings
) -> list[Item]:
    live = [node for step in items if isinstance(step, Step) for node in step.nodes]
    kept = kept_nodes(imported, live, settings.keep_f32)
    barred = _sensitive(imported, live) | kept
    items = [
        _on_the_unit(each, settings) or each if isinstance(each, Step) and each.anchor not in barred else each
        for each in items
    ]
    steps = {each.result: each for each in items if isinstance(each, Step)}
    outside = [*outputs, *_scalars(imported)]
    readers = Counter(x.node for x in (*outside, *(x for step in steps.values() for x in step.reads)))
    for step in steps.values():
        if not isinstance(step, TileStep) or readers[(x := step.factors[0]).node] > 1:
            continue
        step.planes, prologue = _planes(step), None if step.bytes else _prologue(step, steps)
        if prologue is None or kept.intersection((prologue.norm, *prologue.step.nodes)):
            continue
        step.prologue, maker = prologue, steps.get(prologue.source.node)
        if prologue.norm and isinstance(maker, TileStep) and maker.is_simple:
            maker.is_measured |= prologue.source.is_whole and maker.result.shape[-1] == x.shape[-1]
    # A step that only prologues read is no longer needed.
    needed = {x.node for x in outside}
    for step in reversed(steps.values()):
        if step.result in needed:
            needed.update(x.node for x in step.reads)
    return [each for each in items if not isinstance(each, Step) or each.result in needed]


def _on_the_unit(step: Step, settings: Settings) -> TileStep | None:
    vtcm = scratch_bytes(settings)
    if step.anchor is None:
        return None
    if settings.precision == "f16":
        return TileStep(step.anchor, step.chain) if _suits(step.anchor, vtcm) else None
    product = byte_product(step)
    is_possible = product is not None and fits(geometry_of(step.anchor, hx.u8), vtcm)
    return TileStep(step.anchor, step.chain, bytes=product) if is_possible else None


def _planes(step: TileStep) -> View | None:
    assert step.anchor is not None
    how, x = step.anchor.operation, step.anchor.inputs[0]
    if not isinstance(how, nodes.Conv) or how.groups > 1 or not isinstance(x.node.operation, nodes.Copy):
        return None
    planes = (
        x.node.inputs[0].reshaped(x.shape) if x.is_whole and geometry_of(step.anchor).takes_planes else None
    )
    return planes if planes is not None and planes.strides[2] == 1 and planes.compact() == planes else None


def is_by_channel(x: View) -> bool:
    return x.is_float and x.has_rows and all(step == 0 for step in x.strides[:-1])


def _norm_source(step: Step | None, x: View) -> View | None:
    """What the step normalises down each channel of one image, if `x` is that norm."""
    if step is None or step.anchor is None or not isinstance(how := step.anchor.operation, nodes.Norm):
        return None
    *outer, _, channels = (1, *step.anchor.shape)
    is_down = how.axis == len(outer) - 1 and all(each == 1 for each in outer) and channels == x.shape[-1]
    return step.anchor.inputs[0].reshaped(x.shape) if is_down and x.is_whole else None


def _prologue(step: TileStep, steps: dict[Node, Step]) -> Prologue | None:
    assert step.anchor is not None
    how, x = step.anchor.operation, step.factors[0]
    if not isinstance(how, nodes.Conv) or how.transposed or how.groups > 1:
        return None
    before = steps.get(x.node)
    if before is None or before.is_scalar or not x.is_whole or x.node.shape[-1] != x.shape[-1]:
        return None
    full = [at for at, each in enumerate(before.operands) if not is_by_channel(each)]
    if before.anchor is not None:
        source = _norm_source(before, x)
        return None if full or source is None else Prologue(source, before.anchor, before, 0)
    if len(full) != 1 or (source := before.operands[full[0]].reshaped(x.shape)) is None:
        return None
    if not source.is_float or source.compact() != source or source.node.peak:
        return None
    # Several convolutions may share one norm.
    shared = steps.get(source.node)
    if shared and not shared.chain and (normalised := _norm_source(shared, source)) is not None:
        return Prologue(normalised, shared.anchor, before, full[0])
    return Prologue(source, None, before, full[0])


def watched_halves(steps: Sequence[Step], outputs: Sequence[View]) -> Halves:
    """A tensor is f16 only if a step on the unit writes or reads all of it, and so sees any overflow."""
    live = [node for step in steps for node in step.nodes]
    products = {step.anchor for step in steps if isinstance(step, TileStep) and step.anchor}
    delicate = delicate_nodes(live, products) | {x.node for x in outputs}
    watchers: dict[Node, list[bool]] = defaultdict(list)
    whole: set[Node] = set()
    for step in steps:
        factors = step.factors if isinstance(step, TileStep) else []
        for x in step.reads:
            watchers[x.node].append(x in factors)
        if step.anchor and max(getattr(step.anchor.operation, "stride", (1,))) == 1:
            whole.update(
                x.node for x in factors if sizes.same(x.compact().count, sizes.product(x.node.shape))
            )

    def is_half(step: Step) -> bool:
        result = step.result
        if result.dtype.kind != "f" or result.peak or result in delicate or step.is_scalar:
            return False
        is_watched = isinstance(step, TileStep) or result in whole or all(watchers[result])
        return is_watched and not (step.anchor and isinstance(step.anchor.operation, ONLY_F32))

    return Halves(frozenset(step.result for step in steps if is_half(step)), frozenset(products))
