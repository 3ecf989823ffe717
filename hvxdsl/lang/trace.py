"""Running kernels' functions, and compiling what they record into a library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hvxdsl.compiler.build import build
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Buffer, Home, Kind, Routine, buffers_of, loops, operations
from hvxdsl.elf.signature import MAX_BUFFER_BYTES, Variant
from hvxdsl.elf.weights import HEADER_BYTES
from hvxdsl.errors import HvxError, Location, call_traced
from hvxdsl.lang.builder import Builder
from hvxdsl.lang.interface import Interface, State
from hvxdsl.lang.tracing.numbering import Take
from hvxdsl.lang.tracing.recorder import Traced
from hvxdsl.lang.tracing.trials import checked
from hvxdsl.skel import Body, Library, Options, Program, context
from hvxdsl.skel.abi import ARGUMENT_BYTES


@dataclass(frozen=True)
class Recorded:
    """One capacity of a kernel. Its state and weights get their homes once the whole library is known."""

    variant: Variant
    routine: Routine
    interface: Interface
    vtcm_bytes: int


def _take(
    function: Callable[..., Any], parameters: Mapping[str, Any], options: Options, location: Location | None
) -> Take:
    k = Builder(options)
    recorder, body = k._recorder, k._recorder.scopes[0]
    returned = call_traced(function, k, **parameters)
    recorder.check_entered()
    recorder.close(body)
    if isinstance(returned, Traced) and not hasattr(returned, "shape"):
        raise HvxError("a kernel cannot return a value", location=location, hint="Store it in a k.output.")
    return Take(k, body.nodes, k._memory.scratch, is_kernel=True)


def record(
    name: str, function: Callable[..., Any], parameters: Mapping[str, Any], options: Options
) -> Recorded:
    code = getattr(function, "__code__", None)
    location = code and Location(code.co_filename, code.co_firstlineno)
    k = checked(partial(_take, function, parameters, options, location)).builder
    interface, body = k._interface, k._recorder.scopes[0]
    interface.check_outputs(location)
    offsets, workspace_bytes, _ = k._memory.plan(body.nodes, in_vtcm=False)
    vtcm = k._memory.plan(body.nodes, in_vtcm=True)
    # Its C function has always taken a workspace in these cases, whether or not it now needs one.
    if not all(each.in_vtcm for each in k._memory.scratch) or (
        options.threads > 1 and any(each.kind is Kind.PARALLEL for each in loops(body.nodes))
    ):
        workspace_bytes = max(workspace_bytes, VECTOR_BYTES)
    variant = interface.variant(workspace_bytes)
    geometry = Buffer("geometry", variant.buffers[0][1], writable=False)
    homes = {geometry: Home(0), **interface.homes(variant)}
    homes |= {each: Home((variant.workspace_index or 0) * ARGUMENT_BYTES, at) for each, at in offsets.items()}
    homes |= {each: Home(context.VTCM, at, in_context=True) for each, at in vtcm.offsets.items()}
    nodes = [*interface.size_checks(variant, geometry), *k._preamble.nodes, *body.nodes]
    return Recorded(
        variant,
        Routine(name, location, nodes, homes, options.threads, is_kernel=True),
        interface,
        vtcm.nbytes,
    )


def link(
    name: str,
    methods: Mapping[str, Sequence[Recorded]],
    options: Options,
    parameters: Mapping[str, Any],
    *,
    is_lone_kernel: bool,
) -> Library:
    everything = [each for capacities in methods.values() for each in capacities]
    state_bytes, weights = _place_state(everything), _place_weights(everything)
    compiled = iter(build([each.routine for each in everything], options))
    bodies = {name: [Body(each.variant, next(compiled)) for each in methods[name]] for name in methods}
    vtcm_bytes = max(each.vtcm_bytes for each in everything)
    return Library(
        Program(name, bodies, options, parameters, state_bytes, weights, is_lone_kernel, vtcm_bytes)
    )


def _place_state(kernels: Iterable[Recorded]) -> int:
    placed: dict[str, tuple[State, int]] = {}
    total = 0
    for kernel in kernels:
        for name, state in kernel.interface.states.items():
            if name not in placed:
                placed[name] = state, total
                total += state.storage.buffer.size
            first, offset = placed[name]
            if first.spec != state.spec:
                raise HvxError(
                    f"the state {name} is {state.spec} here, but {first.spec} at {first.location}",
                    location=state.location,
                )
            if total > MAX_BUFFER_BYTES:
                raise HvxError(
                    f"the state takes {total:,} bytes, but must be under 2 GiB", location=state.location
                )
            kernel.routine.homes[state.storage.buffer] = Home(context.STATE, offset, in_context=True)
    return total


def _place_weights(kernels: Iterable[Recorded]) -> list[bytes]:
    """Each distinct tensor once, in the order of first use."""
    offsets: dict[bytes, int] = {}
    total = HEADER_BYTES
    for kernel in kernels:
        for buffer in dict.fromkeys(
            each for op in operations(kernel.routine.body) for each in buffers_of(op)
        ):
            if (content := kernel.interface.weights.get(buffer)) is None:
                continue
            if content not in offsets:
                offsets[content] = total
                total += len(content)
            kernel.routine.homes[buffer] = Home(context.WEIGHTS, offsets[content], in_context=True)
    if total > MAX_BUFFER_BYTES:
        raise HvxError(
            f"the weights take {total:,} bytes, but are mapped as one buffer, which must be under 2 GiB",
            hint="Use a narrower type, or split the program into two libraries.",
        )
    return list(offsets)
