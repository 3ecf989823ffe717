"""Running a kernel's function, and compiling what it records."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hvxdsl.collector import collector_paused
from hvxdsl.compiler.driver import compile_procedure, split_procedures
from hvxdsl.compiler.emit import emit_procedures
from hvxdsl.compiler.ir.nodes import Procedure
from hvxdsl.elf.signature import Variant
from hvxdsl.errors import HvxError, Location
from hvxdsl.lang.builder import Builder
from hvxdsl.lang.tracing.recorder import Traced
from hvxdsl.skel import Body, Options


def _record(
    function: Callable[..., Any], parameters: Mapping[str, Any], options: Options
) -> tuple[Variant, list[Procedure]]:
    k = Builder(options)
    recorder, interface = k._recorder, k._interface
    body = recorder.scopes[0]
    returned = function(k, **parameters)
    code = getattr(function, "__code__", None)
    location = code and Location(code.co_filename, code.co_firstlineno)
    recorder.check_entered()
    recorder.close(body)
    if isinstance(returned, Traced) and not hasattr(returned, "shape"):
        raise HvxError("a kernel cannot return a value", location=location, hint="Store it in a k.output.")
    interface.check_outputs(location)
    procedures = split_procedures(k._preamble.nodes + body.nodes, options, interface.reserve)
    return interface.variant(), procedures


def declare_kernel(function: Callable[..., Any], parameters: Mapping[str, Any], options: Options) -> Variant:
    """The kernel's buffers, without the time that scheduling takes."""
    return _record(function, parameters, options)[0]


def compile_kernel(function: Callable[..., Any], parameters: Mapping[str, Any], options: Options) -> Body:
    variant, procedures = _record(function, parameters, options)
    with collector_paused():
        compiled = [compile_procedure(procedure, options) for procedure in procedures]
    notes = dict.fromkeys(note for _, each in compiled for note in each)
    return Body(
        variant, partial(emit_procedures, [each for each, _ in compiled], pack=options.opt > 0), tuple(notes)
    )
