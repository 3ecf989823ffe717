"""Comparing a model with onnxruntime, and on a miss, each of its steps on the reference's own inputs."""

from __future__ import annotations

import contextlib
import math
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import hvxdsl as hx
from hvxdsl.fastrpc import StatusError, load
from hvxdsl.fastrpc.marshal import marshal
from hvxdsl.graph import report, routines
from hvxdsl.graph.arithmetic import held_as
from hvxdsl.graph.driver import Plan, items_of
from hvxdsl.graph.elementwise import LARGEST
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import quoted
from hvxdsl.graph.integers import is_byte
from hvxdsl.graph.memory import Memory
from hvxdsl.graph.nodes import HALF, LANES, Array, Node
from hvxdsl.graph.reference import Reference, with_exact_spectra
from hvxdsl.graph.sizes import same
from hvxdsl.graph.storage import plan_storage
from hvxdsl.graph.tiling import TileStep
from hvxdsl.graph.views import View
from hvxdsl.skel import Options
from hvxdsl.skel.abi import OVERFLOW
from hvxdsl.verification.compare import Difference

Waiting = Callable[[str], contextlib.AbstractContextManager[None]]


class Tolerance(NamedTuple):
    snr_db: float
    # A step is excused if noise of this relative size in its inputs moves the reference's own result as far.
    noise: float
    steps: int = 0  # By which a quantised byte may differ.


TOLERANCES = {"f32": Tolerance(90.0, 1e-6), "f16": Tolerance(50.0, 1e-3), "int8": Tolerance(90.0, 1e-6, 1)}
_TRIALS = 4
_MOST_SHOWN = 10
_GIVEN, _TAKEN = "hvx_references", "hvx_results"


@dataclass(frozen=True)
class Comparison:
    tensor: str
    snr_db: float | None  # None if it is identical.
    passed: bool
    detail: str
    step: str | None = None
    is_excused: bool = False

    def __str__(self) -> str:
        verdict = (
            "sensitive" if self.is_excused else "ok" if self.passed else "WRONG" if self.step else "MISS"
        )
        return f"{self.step or quoted(self.tensor)}: {self.detail}: {verdict}"


@dataclass(frozen=True)
class Verdict:
    """`steps` are there only if an output missed."""

    outputs: list[Comparison]
    steps: list[Comparison]
    unchecked: int
    cycles: int | None

    @property
    def passed(self) -> bool:
        is_explained = bool(self.steps) and all(each.passed for each in self.steps)
        return is_explained or all(each.passed for each in self.outputs)

    def as_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "sensitive": self.passed and bool(self.steps), **asdict(self)}

    def __str__(self) -> str:
        lines = [*map(str, self.outputs)]
        if self.steps:
            lines.append(f"Each of {len(self.steps)} steps ran again on onnxruntime's own inputs.")
            if self.unchecked:
                lines[-1] += (
                    f" {self.unchecked} more give no tensor of the model's, and count with their readers."
                )
            notable = [each for each in self.steps if not each.passed] or [
                each for each in self.steps if each.is_excused
            ]
            worst = min(self.steps, key=lambda each: math.inf if each.snr_db is None else each.snr_db)
            lines += [f"  {each}" for each in notable[:_MOST_SHOWN] or [worst]]
        if not self.passed:
            wrong = sum(not each.passed for each in self.steps)
            return "\n".join([*lines, f"FAIL: onnxruntime differs at {wrong} of the steps"])
        meaning = (
            "every step is right, and the model magnifies their last bits"
            if self.steps
            else "it agrees with onnxruntime"
        )
        cost = "" if self.cycles is None else f" ({self.cycles:,} modelled cycles)"
        return "\n".join([*lines, f"PASS: {meaning}{cost}"])


def _snr(got: Array, expected: Array) -> float:
    if got.shape != expected.shape:
        return -math.inf
    difference = Difference.between(got, expected)
    # qfloat has no zero, so a tensor of zeros may come out as denormals.
    return (
        math.inf
        if difference.largest < 1e-30
        else -math.inf
        if difference.snr_db is None
        else difference.snr_db
    )


def _compare(
    name: str,
    got: Array,
    expected: Array,
    tolerance: Tolerance,
    step: str | None = None,
    sensitivity: Callable[[str], float] | None = None,
) -> Comparison:
    if expected.dtype.kind == "f":
        got, expected = (
            np.clip(each.astype(np.float32), -LARGEST, LARGEST).astype(each.dtype) for each in (got, expected)
        )
    snr = _snr(got, expected)
    needed = min(tolerance.snr_db, TOLERANCES["f16"].snr_db) if expected.dtype == HALF else tolerance.snr_db
    needed = needed if expected.dtype.kind == "f" else math.inf
    is_alike = got.shape == expected.shape
    detail = (
        str(Difference.between(got, expected))
        if is_alike
        else f"its shape is {[*got.shape]}, not {[*expected.shape]}"
    )
    if tolerance.steps and is_alike and is_byte(expected.dtype):
        needed = -math.inf if abs(got.astype(int) - expected).max(initial=0) <= tolerance.steps else needed
    is_excused = False
    if snr < needed and sensitivity is not None:
        own = sensitivity(name)
        is_excused = math.isfinite(snr) and snr >= own
        detail += (
            f"; noise of {tolerance.noise:g} in its inputs gives onnxruntime {own:.1f} dB"
            * math.isfinite(own)
        )
    return Comparison(
        name,
        None if snr == math.inf else max(snr, -999.0),
        snr >= needed or is_excused,
        detail,
        step,
        is_excused,
    )


def verify_model(
    plan: Plan,
    options: Options,
    inputs: Mapping[str, Array],
    waiting: Waiting = lambda text: contextlib.nullcontext(),
    **device: Any,
) -> Verdict:
    """`device` holds the arguments of `hx.load`."""
    imported, library = plan.imported, plan.build(None, options)
    marshal(library.signature.method(), inputs)
    inputs = {name: _as_declared(inputs[name], x) for name, x in imported.inputs.items()}
    with waiting("Running onnxruntime and the library"):
        expected = Reference(imported.model, inputs, [*imported.outputs])(inputs)
        with load(library, **device) as dsp:
            try:
                got, cycles = dsp(**inputs), dsp.last.cycles
            except StatusError as error:
                error.hint = _overflows(plan, inputs) if error.status == OVERFLOW else error.hint
                raise
    outputs = [
        _compare(name, got[name], expected[name], TOLERANCES[plan.settings.precision]) for name in expected
    ]
    if all(each.passed for each in outputs):
        return Verdict(outputs, [], 0, cycles)
    if plan.settings.precision == "int8":
        # A later scale may magnify a step, so each rounding is judged by itself.
        kept = [x for x in imported.values.values() if x is not None and is_byte(x.dtype)]
        plan = replace(plan, items=items_of(imported, [*imported.outputs.values(), *kept], plan.settings))
    steps = _diagnose(plan, options, inputs, waiting, device)
    return Verdict(outputs, steps, len(plan.steps) - len(steps), cycles)


def _overflows(plan: Plan, inputs: Mapping[str, Array]) -> str:
    """Advice, from the nodes on the matrix unit that read or give too large a value in onnxruntime."""
    imported, places = plan.imported, report.homes(plan.imported, plan.steps)
    floats = {name for name, x in imported.values.items() if x is not None and x.is_float and x.array is None}
    on_unit = {
        node.output[0]: floats.intersection((*node.input, *node.output))
        for index, node in enumerate(imported.model.graph.node)
        if any(isinstance(plan.steps[number], TileStep) for number in places.get(index, ()))
    }
    values = {
        **inputs,
        **Reference(imported.model, inputs, [*set[str]().union(*on_unit.values()) - {*inputs}])(inputs),
    }
    large = {name for name, each in values.items() if not np.abs(each).max(initial=0) < np.finfo(HALF).max}
    options = [f"--keep-f32 {shlex.quote(name)}" for name, own in on_unit.items() if own & large]
    return f"Give {' '.join(options[:_MOST_SHOWN]) or '--keep-f32 for the products whose sums may be large'}."


def _as_declared(array: Array, x: View) -> Array:
    array = np.asarray(array, x.dtype)
    return array.reshape(array.shape[max(array.ndim - x.rank, 0) :])


def _tapped(plan: Plan) -> dict[Node, tuple[str, View]]:
    """For each step whose whole result is a tensor of the model, that tensor."""
    results, found = {step.result for step in plan.steps}, dict[Node, tuple[str, View]]()
    results -= plan_storage(plan.imported, plan.items, plan.settings).tiled
    for name, x in plan.imported.values.items():
        if (
            x is not None
            and x.node in results
            and x.compact() == x
            and same(x.count, x.graph.whole(x.node).count)
        ):
            found.setdefault(x.node, (name, x))
    return found


def _diagnose(
    plan: Plan, options: Options, inputs: Mapping[str, Array], waiting: Waiting, device: Mapping[str, Any]
) -> list[Comparison]:
    """One more build, which hands each step's result to the host and replaces it with the reference's."""
    imported, taps, tolerance = plan.imported, _tapped(plan), TOLERANCES[plan.settings.precision]
    names = [*dict.fromkeys([*(name for name, _ in taps.values()), *imported.outputs])]
    model = with_exact_spectra(imported.model)
    with waiting("Running onnxruntime"):
        references = Reference(model, inputs, names)(inputs)
    probe = _Probe({node: (x, references[name]) for node, (name, x) in taps.items() if references[name].size})
    library = plan.build(None, options, probe.observe)
    with waiting("Running each step"), load(library, **device) as dsp:
        call = dsp.prepare(**inputs, **({_GIVEN: probe.packed()} if probe.taps else {}))
        if status := dsp.invoke(call.scalars, call.buffers):
            raise StatusError(library.signature.name, status)
        results = call.outputs()

    def sensitivity(name: str) -> float:
        given = {other: array for other, array in {**inputs, **references}.items() if other != name}
        part, rng, least = Reference(model, given, [name]), np.random.default_rng(0), math.inf
        for _ in range(_TRIALS):
            noisy = {each: _shaken(given[each], tolerance.noise, rng) for each in part.inputs}
            least = min(least, _snr(part(noisy)[name], references[name]))
        return least

    comparisons = []
    for step in plan.steps:
        if step.result in probe.taps:
            name, got = taps[step.result][0], probe.unpacked(step.result, results[_TAKEN])
            subject = (
                f"{imported.subject(step.nodes[0].origin)}, as {report.kind_of(step)}"
                if step.result.origin >= 0
                else quoted(name)
            )
            comparisons.append(_compare(name, got, references[name], tolerance, subject, sensitivity))
    # What follows the last of those steps must be right too.
    rest = (
        _compare(
            name,
            results[name],
            references[name],
            tolerance,
            f"the output {quoted(name)}",
            sensitivity,
        )
        for name in imported.outputs
    )
    return [*comparisons, *(each for each in rest if not each.passed or not comparisons)]


def _shaken(array: Array, size: float, rng: np.random.Generator) -> Array:
    if array.dtype.kind != "f":
        return array
    noise = np.where(abs(array) < LARGEST, size * rng.standard_normal(array.shape), 0)
    return np.asarray(array * (1 + noise), array.dtype)


class _Probe:
    """The tapped tensors lie in one flat input and one flat output, each in the order of its memory."""

    def __init__(self, taps: Mapping[Node, tuple[View, Array]]) -> None:
        self.taps, self._starts, self._total = taps, {}, 0
        for node, (_, array) in taps.items():
            self._starts[node] = self._total
            self._total += -(-array.size // LANES) * LANES

    def _order(self, node: Node) -> list[int]:
        x = self.taps[node][0]
        return [*(axis for axis in range(x.rank) if axis not in x.order()), *x.order()]

    def packed(self) -> Array:
        flat = np.zeros(self._total, np.int32)
        for node, (x, array) in self.taps.items():
            array = np.clip(array.astype(np.float32), -node.peak, node.peak) if node.peak else array
            words = (
                array.astype(held_as(x.dtype).numpy).transpose(self._order(node)).reshape(-1).view(np.int32)
            )
            flat[self._starts[node] :][: words.size] = words
        return flat

    def unpacked(self, node: Node, flat: Array) -> Array:
        (x, array), order = self.taps[node], self._order(node)
        words = flat[self._starts[node] :][: array.size].view(held_as(x.dtype).numpy)
        return words.reshape(array.transpose(order).shape).transpose(np.argsort(order))

    def observe(self, memory: Memory, step: Step | None) -> None:
        if step is None or (node := step.result) not in self.taps:
            return
        k, (x, array), order = memory.k, self.taps[node], self._order(node)
        given, taken = memory.once(
            _GIVEN,
            lambda: (k.input(_GIVEN, hx.i32, (self._total,)), k.output(_TAKEN, hx.i32, (self._total,))),
        )
        own, shape = memory.place(x.pick(order)), array.transpose(order).shape or (1,)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        source, target = (
            each.view(own.shape, held_as(x.dtype), self._starts[node], strides) for each in (given, taken)
        )
        routines.copy(k, target, own)
        routines.copy(k, own, source)
