"""Finds outputs that depend on what nothing has written, by making a call again under another poison.

Junk that is masked or ignored changes no output, so this raises no false alarm.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.marshal import Array, Call
from hvxdsl.fastrpc.simulated import SimulatedTransport
from hvxdsl.sim import SimulationError, poison
from hvxdsl.sim.poison import Poison
from hvxdsl.skel import abi

_HINT = "A phone has junk there. Write it first, or mask the lanes that come from it."

# The outputs by name, or else the status.
_Result = dict[str, Array] | str


def require_independent(transport: SimulatedTransport, name: str, call: Call, poisons: int) -> None:
    """`call` is the transport's latest, and succeeded."""
    outputs = call.outputs()
    for pattern in poison.OTHERS[:poisons]:
        other = _repeat(transport, call, Poison(pattern))
        if _difference(outputs, other) is None:
            continue
        # The first call may have met what an earlier one left behind. Or its results may depend on the time.
        usual = _repeat(transport, call, Poison())
        if _difference(usual, _repeat(transport, call, Poison())):
            return
        if effect := _difference(usual, other) or _difference(outputs, usual):
            places = [
                place
                for place in _places(call)
                if _difference(usual, _repeat(transport, call, Poison(exceptions={place: pattern})))
            ]
            message = f"{name} reads what was never written in {' and '.join(places) or 'this call'}"
            raise SimulationError("uninitialised", f"{message}, and {effect}", hint=_HINT)


def _places(call: Call) -> list[str]:
    buffers = [name for name, _ in call.variant.buffers[1 + len(call.variant.inputs) :]]
    return [*buffers, poison.VTCM, poison.STACK, poison.REGISTERS]


def _repeat(transport: SimulatedTransport, call: Call, junk: Poison) -> _Result:
    kept = 1 + len(call.variant.inputs)
    fresh = [Buffer(length, name=name) for name, length in call.variant.buffers[kept:]]
    again = replace(call, buffers=[*call.buffers[:kept], *fresh])
    try:
        status = transport.rehearse(again.scalars, again.buffers, junk)
    except SimulationError as error:
        error.hint = f"It came only when what was never written held other values. {_HINT}"
        raise
    return again.outputs() if status == abi.OK else f"status {abi.describe_status(status)}"


def _difference(first: _Result, second: _Result) -> str | None:
    if isinstance(first, str) or isinstance(second, str):
        endings = {each for each in (first, second) if isinstance(each, str)}
        is_same = isinstance(first, str) and isinstance(second, str) and len(endings) == 1
        return None if is_same else f"that can lead to {min(endings)}"
    for name, array in first.items():
        if array.shape != second[name].shape:
            return f"the shape of {name} depends on it"
        a, b = (np.atleast_1d(each).view(f"u{array.itemsize}") for each in (array, second[name]))
        if len(differing := np.argwhere(a != b)):
            count = f"{len(differing):,} of the {a.size:,} elements of {name}"
            return f"{count} depend on it, first {name}{differing[0].tolist()}"
    return None
