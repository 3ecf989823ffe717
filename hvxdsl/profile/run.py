"""Runs a call in the simulator with its counters on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hvxdsl.elf.shared import SharedObject
from hvxdsl.errors import Location
from hvxdsl.fastrpc import load
from hvxdsl.fastrpc.session import missing_signature
from hvxdsl.lang.kernel import Kernel
from hvxdsl.profile.analysis import Analysis
from hvxdsl.profile.report import Report
from hvxdsl.sim import Machine
from hvxdsl.skel import Library
from hvxdsl.verification import generate_inputs

Path = str | os.PathLike[str]


def profile_kernel(kernel: Kernel, /, **parameters: Any) -> Report:
    """Build a kernel, and profile it on the inputs that `hvx verify` would generate."""
    library = kernel.build(**parameters)
    return profile_library(library, generate_inputs(kernel, library), ieee_fp=library.signature.ieee_fp)


def profile_library(
    library: Library | Path,
    inputs: Mapping[str, Any],
    *,
    ieee_fp: bool = False,
    cache_model: bool = False,
    source_folder: Path | None = None,
    method: str | None = None,
) -> Report:
    """Profile one call of a built kernel, or of a .so that hvxdsl wrote.

    A .so has only the base names of its Python files, which the HTML page looks for in `source_folder`.
    """

    def found(place: Location) -> Location:
        if source_folder is None:
            return place
        return replace(place, file=os.path.join(source_folder, os.path.basename(place.file)))

    shared = SharedObject(bytes(library)) if isinstance(library, Library) else SharedObject.read(library)
    with (
        Machine(ieee_fp=ieee_fp, profile=True, cache_model=cache_model) as machine,
        load(library, machine=machine) as dsp,
    ):
        signature = dsp.signature or missing_signature(shared.name)
        name = signature.method(method).name
        dsp[name](**inputs)
        last, module, code = dsp.last, dsp.module, shared.code.address
        assert module and last.profile and last.packets and last.cycles
        module.set_lines((code + offset, found(place)) for offset, place in signature.lines)
        loops = {
            module.base + code + loop.offset: (loop.location and found(loop.location), loop.iterations)
            for loop in signature.loops
        }
        notes = library.notes if isinstance(library, Library) else ()
        routines = {module.base + code + each.offset: each.name for each in signature.routines}
        analysis = Analysis(machine, module, last.profile, loops)
        return analysis.report(
            name, last.packets, last.cycles, last.core_cycles or 0, last.miss_bytes, notes, routines
        )
