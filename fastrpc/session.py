"""An open library: calls with named tensors, or raw ones."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.elf.shared import SharedObject
from hvxdsl.elf.signature import Signature, TensorSpec, check_name
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.buffers import POISON, Buffer
from hvxdsl.fastrpc.marshal import Array, Call, logical, marshal
from hvxdsl.fastrpc.transport import Capabilities, Outcome, Timing, Transport
from hvxdsl.skel import Library, abi

if TYPE_CHECKING:
    from hvxdsl.sim import Machine, Module

DEFAULT_TIMEOUT = 120.0


class StatusError(HvxError):
    """A call returned something other than 0."""

    def __init__(self, kernel: str, status: int) -> None:
        super().__init__(f"{kernel} returned status {abi.describe_status(status)}")
        self.status = status


class Session:
    """Made by `load`. Call it with the inputs by name, and it returns the outputs by name."""

    def __init__(
        self, name: str, signature: Signature | None, transport: Transport, module: Module | None
    ) -> None:
        self.signature = signature
        self.module = module
        self._name = name
        self._transport: Transport | None = transport
        self._last: Outcome | None = None
        self._calling = threading.Lock()

    def __call__(self, /, **tensors: Any) -> dict[str, Array]:
        return self.run(self.prepare(**tensors))

    def prepare(self, /, **tensors: Any) -> Call:
        """The buffers that a named call would pass, to change or to `run`."""
        return marshal(self._required_signature(), tensors)

    def run(self, call: Call) -> dict[str, Array]:
        """Make the call, and refuse its outputs unless they were all written and every guard is whole."""
        name = self._required_signature().name
        if (status := self.invoke(call.scalars, call.buffers)) != abi.OK:
            raise StatusError(name, status)
        if damaged := [buffer.name or "a buffer" for buffer in call.buffers if not buffer.guards_intact]:
            raise HvxError(f"{name} wrote outside {', '.join(damaged)}")
        for tensor in call.variant.outputs:
            if (missed := unwritten_elements(call, tensor)).any():
                raise HvxError(f"{name} {describe_unwritten(tensor.name, missed)}")
        return call.outputs()

    def invoke(self, scalars: int, buffers: Sequence[Buffer] = (), *, timing: Timing | None = None) -> int:
        """A raw call: the scalars word, then its input and output buffers. Returns the status."""
        fields = abi.Scalars.of(scalars)
        if not 0 <= scalars < 2**32 or fields.input_handles or fields.output_handles:
            raise HvxError(f"the scalars word {scalars:#x} must fit 32 bits and count no handles")
        if len(buffers) != fields.inputs + fields.outputs:
            raise HvxError(
                f"the scalars word {scalars:#010x} counts {fields.inputs} inputs and "
                f"{fields.outputs} outputs, but there are {len(buffers)} buffers"
            )
        with self._calling:
            self._last = None
            self._last = self._open_transport().invoke(scalars, buffers, timing or Timing())
            return self._last.status

    @property
    def last(self) -> Outcome:
        """The status, packets and modelled cycles of the latest call."""
        if self._last is None:
            raise HvxError(f"no call of {self._name} has finished")
        return self._last

    @property
    def capabilities(self) -> Capabilities:
        return self._open_transport().capabilities()

    def close(self) -> None:
        with self._calling:
            transport, self._transport = self._transport, None
        if transport is not None:
            transport.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_transport(self) -> Transport:
        if self._transport is None:
            raise HvxError(f"the session with {self._name} is closed")
        return self._transport

    def _required_signature(self) -> Signature:
        return self.signature or missing_signature(self._name)


def missing_signature(name: str) -> Signature:
    raise HvxError(
        f"{name} was not emitted by hvxdsl, so its tensors are unknown; "
        "call it with raw buffers from Python, or from C under `hvx shim`"
    )


def unwritten_elements(call: Call, tensor: TensorSpec) -> NDArray[np.bool_]:
    """Exact in the simulator. On a device we can only tell if an output is still all poison."""
    buffer = call.buffer(tensor.name)
    unwritten = buffer.unwritten
    if unwritten is None:
        # A few bytes could be poison by chance.
        unwritten = np.full(len(buffer), len(buffer) >= 16 and bool((buffer.bytes == POISON).all()))
    return by_element(unwritten, tensor, call.frames)


def by_element(flags: NDArray[np.bool_], tensor: TensorSpec, frames: int | None) -> NDArray[np.bool_]:
    """Which logical elements hold a flagged byte."""
    elements = flags[: tensor.nbytes].view(f"u{tensor.numpy.itemsize}").reshape(tensor.stored_shape) != 0
    return logical(elements, tensor.shape_for(frames))


def describe_unwritten(name: str, missed: NDArray[np.bool_]) -> str:
    first = np.argwhere(np.atleast_1d(missed))[0].tolist()
    return (
        f"left {int(missed.sum()):,} of the {missed.size:,} elements of {name} unwritten, first {name}{first}"
    )


def load(
    library: Library | bytes | str | os.PathLike[str],
    device: str = "sim",
    *,
    ieee_fp: bool = False,
    machine: Machine | None = None,
    entry: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Session:
    """Open a library on "sim", "local", "adb" or "adb:SERIAL".

    `ieee_fp` or a `machine` of your own configures the simulator. `entry` picks the entry point of a
    foreign library, and `timeout` limits each adb call, in seconds.
    """
    signature: Signature | None
    if isinstance(library, Library):
        shared, signature = SharedObject(bytes(library), library.signature.file_name), library.signature
    elif isinstance(library, bytes | str | os.PathLike):
        shared = SharedObject(library) if isinstance(library, bytes) else SharedObject.read(library)
        signature = shared.signature
    else:
        raise HvxError(
            f"cannot load {library!r}: give a built library, such as kernel.build(), or a .so's path"
        )
    entry = _entry_point(shared, entry)
    kind, serial = parse_device(device)
    # Each transport is imported on use: a phone need not have llvmlite's engine.
    if kind == "sim":
        from hvxdsl.fastrpc.simulated import SimulatedTransport
        from hvxdsl.sim import Machine

        simulated = SimulatedTransport(
            shared, signature, entry, machine or Machine(ieee_fp=ieee_fp), not machine
        )
        return Session(shared.name, signature, simulated, simulated.skel.module)
    if machine is not None:
        raise HvxError(f"a machine is for the simulator, but the device is {device}")
    if kind == "local":
        from hvxdsl.fastrpc.local import LocalTransport

        return Session(shared.name, signature, LocalTransport(shared, entry), None)
    from hvxdsl.fastrpc.adb import AdbTransport

    return Session(shared.name, signature, AdbTransport(shared, entry, serial, timeout), None)


def parse_device(device: str) -> tuple[str, str | None]:
    kind, colon, serial = device.partition(":")
    if device in ("sim", "local", "adb") or (kind == "adb" and serial):
        return kind, serial if colon else None
    raise HvxError(f"unknown device {device!r}: use sim, local, adb or adb:SERIAL")


def _entry_point(library: SharedObject, chosen: str | None) -> str:
    if chosen is None:
        if len(library.entries) != 1:
            found = ", ".join(library.entries) or "no NAME_skel_handle_invoke"
            raise HvxError(f"{library.name} exports {found}: name its entry point with entry=")
        chosen = library.entries[0]
    if chosen not in library.exports:
        raise HvxError(f"{library.name} does not export {chosen}")
    # It goes into a URI and a file name.
    check_name("entry", chosen.removesuffix("_skel_handle_invoke"))
    return chosen
