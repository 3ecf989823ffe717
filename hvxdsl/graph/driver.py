"""From an ONNX model to a library."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from hvxdsl.collector import collector_paused
from hvxdsl.elf.signature import MAX_BUFFER_BYTES, check_name
from hvxdsl.errors import HvxError
from hvxdsl.graph import fusion, report, sizes
from hvxdsl.graph.bounds import Bounds
from hvxdsl.graph.custom import Operator
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import Imported, import_model, quoted
from hvxdsl.graph.loading import Source, load_model, name_of
from hvxdsl.graph.nodes import Check
from hvxdsl.graph.program import Observer, Program, identifier
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.sizes import UNBOUNDED, Symbol
from hvxdsl.graph.tiling import use_matrix_unit
from hvxdsl.graph.views import View
from hvxdsl.isa import Target
from hvxdsl.lang.trace import link, record
from hvxdsl.ops.hmx.geometry import FIRST_ARCH
from hvxdsl.skel import Library, Options

_MOST_LISTED = 20


@dataclass(frozen=True)
class Plan:
    """A model that has been imported and fused, but not built."""

    source: Source
    imported: Imported
    items: Sequence[Step | Symbol | Check]
    settings: Settings

    @property
    def steps(self) -> list[Step]:
        return [each for each in self.items if isinstance(each, Step)]

    def report(self) -> str:
        return report.report(self.imported, self.steps)

    def check(self) -> None:
        """Refuse what cannot be built."""
        with _naming(self.source):
            self._check_nodes()
            self._check_sizes()

    def _check_nodes(self) -> None:
        imported = self.imported
        if problems := [f"{imported.subject(index)} {reason}" for index, reason in imported.refusals.items()]:
            more = len(problems) - _MOST_LISTED
            rest = f"{more} more are refused; `hvx compile --report` lists them. " * (more > 0)
            hint = f"{rest}Cut the graph before such a node, or register a kernel for it."
            raise HvxError(f"\n{name_of(self.source)}: ".join(problems[:_MOST_LISTED]), hint=hint)
        if missing := imported.bounds.missing:
            options = " ".join(f"--max {name}=N" for name in missing)
            raise HvxError(
                f"no size is given for {', '.join(missing)}",
                hint=f"Give {options}, or fix a size with --dim.",
            )

    def _check_sizes(self) -> None:
        imported = self.imported
        tensors = [(step.result.origin, step.result.layout[0]) for step in self.steps]
        tensors += [(x.node.origin, x.count) for x in (*imported.inputs.values(), *imported.outputs.values())]
        for origin, count in tensors:
            if 4 * sizes.most(count) <= MAX_BUFFER_BYTES:
                continue
            if unbounded := [each for each in sizes.symbols_in(count) if each.most == UNBOUNDED]:
                raise HvxError(
                    f"{imported.subject(unbounded[0].origin)} takes a size from data, which has no bound",
                    hint=f"Give one with --max {self._bounded_by(unbounded[0])}=N.",
                )
            subject = imported.subject(origin) if origin >= 0 else "an input"
            raise HvxError(
                f"{subject} may need {4 * sizes.most(count):,} bytes, but a tensor must be under 2 GiB",
                hint="Give smaller sizes.",
            )

    def _bounded_by(self, symbol: Symbol) -> str:
        """An output's dimension that follows from it, or else any tensor's axis."""
        graph = self.imported.model.graph
        named = {
            (each.name, axis): dim.dim_param
            for each in graph.output
            for axis, dim in enumerate(each.type.tensor_type.shape.dim)
        }
        values = (*self.imported.outputs.items(), *self.imported.values.items())
        axes = (
            (name, axis)
            for name, x in values
            if x is not None
            for axis, size in enumerate(x.shape)
            if symbol in sizes.symbols_in(size)
        )
        name, axis = next(axes, ("TENSOR", "AXIS"))
        return named.get((name, axis)) or f"{quoted(name)[1:-1]}:{axis}"  # type: ignore[arg-type]

    def build(
        self, name: str | None, options: Options, observer: Observer = lambda memory, step: None
    ) -> Library:
        self.check()
        if name is None:
            name = (
                "model"
                if isinstance(self.source, onnx.ModelProto)
                else identifier(Path(self.source).stem, set())
            )
        check_name("library", name)
        options = replace(options, target=replace(options.target, hmx=self.settings.hmx))
        if self.settings.hmx and options.target.arch < FIRST_ARCH:
            raise HvxError(f"--hmx needs v{FIRST_ARCH} or later, but the target is {options.target}")
        program = Program(self.imported, self.items, self.settings, observer)
        with _naming(self.source), collector_paused():
            recorded = record(name, program.record, {}, options)
            recorded = replace(recorded, variant=program.labelled(recorded.variant))
            library = link(name, {name: [recorded]}, options, {}, is_lone_kernel=False)
            if (needed := library.signature.vtcm_bytes) > self.settings.vtcm_bytes:
                raise HvxError(
                    f"with its own kernels it needs {needed:,} bytes of VTCM, "
                    f"but may have {self.settings.vtcm} MiB",
                    hint="Give a larger --vtcm. The kernels can count on half of it.",
                )
            return library


@contextlib.contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except HvxError as error:
        error.message = f"{name_of(source)}: {error.message}"
        raise


def plan(
    model: Source,
    dims: Mapping[str, int] | None = None,
    maxima: Mapping[str, int] | None = None,
    operators: Sequence[Operator] = (),
    settings: Settings = Settings(),  # noqa: B008 - it is frozen
) -> Plan:
    bounds = Bounds(dims or {}, maxima or {})
    if not all(isinstance(each, Operator) for each in operators):
        raise HvxError("operators must be a list of functions marked @hx.operator(NAME)")
    proto = load_model(model)
    with _naming(model), collector_paused():
        imported = import_model(proto, bounds, operators, uses_integers=settings.precision == "int8")
        bounds.settle(proto.graph, imported.values)
        # With a node refused, the report still shows what would become of those before it.
        kept = (
            [x for x in imported.values.values() if x is not None]
            if not imported.outputs
            else [*imported.outputs.values()]
        )
        return Plan(model, imported, items_of(imported, kept, settings), settings)


def items_of(imported: Imported, kept: Sequence[View], settings: Settings) -> list[Step | Symbol | Check]:
    items = fusion.plan(imported.graph, kept)
    return use_matrix_unit(imported, items, kept, settings) if settings.hmx else items


def options_for(threads: int, target: Target | str | None, power: str | None, opt: int) -> Options:
    return Options(
        target if isinstance(target, Target) else Target.parse(target) if target else Target(),
        threads,
        power,
        opt,
    )
