"""The kernel that runs a whole graph: its interface under the model's names, its checks, and its steps."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.elf.formulas import Dim
from hvxdsl.elf.signature import ModelTensor, TensorSpec, Variant
from hvxdsl.graph import recording, routines
from hvxdsl.graph.arithmetic import held_as
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import Imported
from hvxdsl.graph.memory import Memory
from hvxdsl.graph.nodes import Check
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.sizes import Symbol, most
from hvxdsl.graph.steps import record_step
from hvxdsl.graph.storage import plan_storage
from hvxdsl.graph.views import View

_NARROW = {"bool": hx.u8, "float16": hx.f16, "int8": hx.i8, "uint8": hx.u8, "int16": hx.i16, "uint16": hx.u16}
_LONGEST_NAME = 64

# It is called before the first step, with None, and after each. It may record more.
Observer = Callable[[Memory, Step | None], None]


def identifier(text: str, taken: set[str]) -> str:
    """A name for C that is like the text, and new even in upper case."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:_LONGEST_NAME] or "unnamed"
    name = stem = f"_{stem}" if stem[0].isdigit() else stem
    while name.upper() in taken:
        name = f"{stem}_{len(taken)}" + "_" * (name != stem)
        stem = name
    taken.add(name.upper())
    return name


class Program:
    def __init__(
        self,
        imported: Imported,
        items: Sequence[Step | Symbol | Check],
        settings: Settings,
        observer: Observer,
    ) -> None:
        self._storage = plan_storage(imported, items, settings)
        self._imported, self._items, self._observer = imported, items, observer
        self._taken = {"WORKSPACE", "FAILURE"}
        self._tensors: dict[str, ModelTensor] = {}
        self._labels: dict[str, str] = {}

    def record(self, k: hx.Builder) -> None:
        imported, memory = self._imported, Memory(k, self._storage)
        k.geometry(1)
        # Every model then has a weights file, and one way of opening it.
        k.prefetch(k.weights(np.zeros(1, "u1")), 0, count=1)
        for symbol in imported.bounds.symbols.values():
            memory.symbols[symbol] = k.dim(
                self._name(symbol.name, symbol.name), symbol.most, least=symbol.least
            )
        for name, x in imported.inputs.items():
            tensor = self._declare(k.input, memory, name, x)
            memory.buffers[x.node] = tensor.view((memory.size(x.count) if 0 not in x.shape else 1,))
        self._observer(memory, None)
        for done, item in enumerate(self._items):
            recording.get()(done, len(self._items))
            if isinstance(item, Step):
                self._step(memory, item)
                self._observer(memory, item)
            elif isinstance(item, Check):
                value = (
                    _scalar(memory, item.value) if isinstance(item.value, View) else memory.size(item.value)
                )
                k._require_zero(value, item.message)
            elif item not in memory.symbols:
                memory.symbols[item] = self._computed(memory, item)
        for name, x in imported.outputs.items():
            routines.copy(
                k, self._declare(k.output, memory, name, x), 0 if 0 in x.shape else memory.operand(x)
            )

    def _step(self, memory: Memory, step: Step) -> None:
        try:
            record_step(self._imported.graph, memory, step)
        except hx.HvxError as error:
            if (origin := step.nodes[0].origin) >= 0:
                error.message = f"{self._imported.subject(origin)}: {error.message}"
            raise

    def _name(self, text: str, label: str) -> str:
        name = identifier(text, self._taken)
        self._labels[name] = label
        return name

    def _declare(self, declare: Callable[..., hx.Tensor], memory: Memory, name: str, x: View) -> hx.Tensor:
        """A tensor with no axes or no elements is passed as one element, since the language has neither."""
        is_stand_in = not x.shape or 0 in x.shape
        own = identifier(name, self._taken)
        self._tensors[own] = ModelTensor(
            name, x.dtype.name, tuple(map(most, x.shape)) if is_stand_in else None
        )
        return declare(
            own,
            _NARROW.get(x.dtype.name, held_as(x.dtype)),
            (1,) if is_stand_in else memory.shape(x.shape),
            "dense",
        )

    def _computed(self, memory: Memory, symbol: Symbol) -> Any:
        imported = self._imported
        label = f"the size that {imported.subject(symbol.origin)} takes"
        label += f", which {reason} bounds," if (reason := imported.bounds.reasons.get(symbol)) else ""
        value = _scalar(memory, imported.graph.definitions[symbol]).bitcast(hx.i32)
        return memory.k.dim(self._name(symbol.name, label), symbol.most, value, least=symbol.least)

    def labelled(self, variant: Variant) -> Variant:
        """With the model's own names and types."""

        def tensors(specs: Sequence[TensorSpec]) -> Iterator[TensorSpec]:
            return (replace(each, model=self._tensors.get(each.name)) for each in specs)

        def dims(own: Sequence[Dim]) -> Iterator[Dim]:
            return (replace(each, label=self._labels.get(each.name)) for each in own)

        return replace(
            variant,
            inputs=(*tensors(variant.inputs),),
            outputs=(*tensors(variant.outputs),),
            dims=(*dims(variant.dims),),
            computed=(*dims(variant.computed),),
        )


def _scalar(memory: Memory, x: View) -> hx.Scalar:
    return memory.place(x.pick(()))[0]
