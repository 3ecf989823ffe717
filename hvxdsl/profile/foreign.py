"""Profiles a C function in other people's object files and libraries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hvxdsl.errors import HvxError
from hvxdsl.profile.analysis import Analysis
from hvxdsl.profile.report import Report
from hvxdsl.sim import Machine, MissingImportError, Module, SimulationError, loader
from hvxdsl.sim.imports.call import Import
from hvxdsl.sim.machine import Source

_NARROW = "Code that was compiled for 64-byte vectors fails in this way too."
_ADVICE = {
    "stack-overflow": "--stack (stack_bytes=) gives it more.",
    "misaligned": f"If the code relies on that, use --relaxed-alignment (strict_alignment=False).\n{_NARROW}",
    "out-of-bounds": f"If the code passes the end of an array by design, use --slack (slack=).\n{_NARROW}",
}


def profile_function(
    code: Source | Sequence[Source],
    function: str,
    /,
    *arguments: Any,
    ieee_fp: bool = False,
    cache_model: bool = False,
    stack_bytes: int = 16384,
    imports: Mapping[str, Import | int | None] | None = None,
    strict_alignment: bool = True,
    slack: int = 0,
) -> Report:
    """Profile one call of a C function. The arguments and options are those of `Module.call` and `Machine`.

    `code` is a .so or .o, or a list of them. Libraries load in order, and then the objects together.
    An import that nothing provides is an error only if the call uses it.
    """
    sources: list[Any] = list(code) if isinstance(code, list | tuple) else [code]
    if not sources:
        raise HvxError(f"there is no file in which to look for {function}")
    absent: dict[str, Import] = {}
    while True:
        with Machine(
            ieee_fp=ieee_fp,
            profile=True,
            cache_model=cache_model,
            stack_bytes=stack_bytes,
            strict_alignment=strict_alignment,
            imports={**(imports or {}), **absent},
        ) as machine:
            try:
                modules = _load(machine, sources)
            except MissingImportError as error:
                absent |= {name: _absent(function, name) for name in error.symbols}
                continue
            module = next((each for each in modules if function in each.symbols), modules[-1])
            try:
                result = module.call(function, *arguments, slack=slack)
            except SimulationError as error:
                advice = [
                    error.hint,
                    _ADVICE.get(error.kind),
                    absent and f"Nothing provides {', '.join(absent)}.",
                ]
                error.hint = "\n".join(each for each in advice if isinstance(each, str)) or None
                raise
            assert result.profile is not None
            notes = [f"nothing provides {', '.join(absent)}, which this call did not need"] * bool(absent)
            analysis = Analysis(machine, module, result.profile, {}, modules)
            return analysis.report(
                function, result.packets, result.cycles, result.core_cycles, result.miss_bytes, notes
            )


def _load(machine: Machine, sources: Sequence[Source]) -> list[Module]:
    files = map(loader.read_source, sources)
    is_object = [loader.file_type(content, name) == loader.ET_REL for name, content in files]
    modules = [machine.load(each) for each, flag in zip(sources, is_object, strict=True) if not flag]
    objects = [each for each, flag in zip(sources, is_object, strict=True) if flag]
    return [*modules, machine.load(objects)] if objects else modules


def _absent(function: str, name: str) -> Import:
    def refuse(_: object) -> None:
        hint = "Give the file that defines it first, or supply it with --import (imports=)."
        raise HvxError(f"{function} calls {name}, which nothing provides", hint=hint)

    return refuse
