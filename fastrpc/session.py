"""An open library: calls with named tensors, or raw ones."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.elf.shared import SharedObject
from hvxdsl.elf.signature import Method, Signature, TensorSpec, check_name
from hvxdsl.elf.weights import WeightsSpec, path_beside
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.buffers import POISON, Buffer
from hvxdsl.fastrpc.marshal import Array, Call, computed_sizes, logical, marshal, shape_in
from hvxdsl.fastrpc.transport import Capabilities, Opening, Outcome, StatusError, Timing, Transport
from hvxdsl.files import read_file
from hvxdsl.skel import Library, abi

if TYPE_CHECKING:
    from hvxdsl.sim import Machine, Module

DEFAULT_TIMEOUT = 120.0
# About a tenth of a second in the simulator.
_SHORT_CALL_PACKETS = 1_000_000
_File = bytes | str | os.PathLike[str]


@dataclass(frozen=True)
class BoundMethod:
    """What `session["name"]` gives. Call it as a session is called."""

    _session: Session
    _method: Method

    def __call__(self, /, **tensors: Any) -> dict[str, Array]:
        return self._session.run(self.prepare(**tensors))

    def prepare(self, /, **tensors: Any) -> Call:
        return marshal(self._method, tensors)


class Session:
    """Made by `load`. Call it with the inputs by name, and it returns the outputs by name.

    If the library has several methods, call `session["name"]` instead.
    """

    def __init__(
        self,
        name: str,
        signature: Signature | None,
        transport: Transport,
        module: Module | None,
        check_reads: bool | None = False,
    ) -> None:
        self.signature = signature
        self.module = module
        self._name, self._check_reads = name, check_reads
        self._transport: Transport | None = transport
        self._last: Outcome | None = None
        self._calling = threading.RLock()

    def __call__(self, /, **tensors: Any) -> dict[str, Array]:
        return self.run(self.prepare(**tensors))

    def __getitem__(self, method: str) -> BoundMethod:
        return BoundMethod(self, self._required_signature().method(method))

    def prepare(self, /, **tensors: Any) -> Call:
        """The buffers that a named call would pass, to change or to `run`."""
        return marshal(self._required_signature().method(), tensors)

    def run(self, call: Call) -> dict[str, Array]:
        """Make the call, and refuse its outputs unless they were all written and every guard is whole."""
        with self._calling:
            name = self._name_of(call)
            if (status := self.invoke(call.scalars, call.buffers)) != abi.OK:
                sizes = computed_sizes(call).items()
                broken = (dim.complaint(size) for dim, size in sizes if not dim.admits(size))
                raise StatusError(name, status, next(broken, None))
            if damaged := [buffer.name or "a buffer" for buffer in call.buffers if not buffer.guards_intact]:
                raise HvxError(f"{name} wrote outside {', '.join(damaged)}")
            for tensor in call.variant.outputs:
                if (missed := unwritten_elements(call, tensor)).any():
                    raise HvxError(f"{name} {describe_unwritten(tensor.name, missed)}")
            self._require_independent_of_junk(call)
        return call.outputs()

    def _name_of(self, call: Call) -> str:
        return self._required_signature().methods[call.method - abi.RUN_METHOD].name

    def _require_independent_of_junk(self, call: Call) -> None:
        """For the latest call, which succeeded."""
        if self._check_reads is False:
            return
        from hvxdsl.fastrpc.simulated import SimulatedTransport
        from hvxdsl.fastrpc.unwritten import require_independent

        is_short = (self.last.packets or 0) <= _SHORT_CALL_PACKETS
        if (poisons := is_short + bool(self._check_reads)) and isinstance(
            self._transport, SimulatedTransport
        ):
            require_independent(self._transport, self._name_of(call), call, poisons)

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
    return by_element(unwritten, tensor, shape_in(call, tensor))


def by_element(flags: NDArray[np.bool_], tensor: TensorSpec, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Which logical elements hold a flagged byte."""
    elements = flags[: tensor.nbytes].view(f"u{tensor.numpy.itemsize}").reshape(tensor.stored_shape) != 0
    return logical(elements, shape)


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
    weights: bytes | str | os.PathLike[str] | None = None,
    uri_options: Mapping[str, str] | None = None,
    check_reads: bool | None = None,
) -> Session:
    """Open a library on "sim", "local", "adb" or "adb:SERIAL".

    `ieee_fp` or a `machine` of your own configures the simulator. `entry` picks the entry point of a
    foreign library, and `timeout` limits each adb call, in seconds. `weights` is the weights file, if it is
    not beside the library. `uri_options` are added to the URI. With `check_reads`, the simulator repeats
    each call to see whether an output depends on what was never written; by default it repeats short calls,
    unless the machine is yours.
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
    opening = Opening(
        shared,
        signature,
        _entry_point(shared, entry),
        _spell_options(uri_options or {}),
        _read_weights(library, shared.name, signature.weights if signature else None, weights),
    )
    kind, serial = parse_device(device)
    # Each transport is imported on use: a phone need not have llvmlite's engine.
    if kind == "sim":
        from hvxdsl.fastrpc.simulated import SimulatedTransport
        from hvxdsl.sim import Machine

        simulated = SimulatedTransport(opening, machine or Machine(ieee_fp=ieee_fp), not machine)
        checks = check_reads if machine is None else bool(check_reads)
        return Session(shared.name, signature, simulated, simulated.skel.module, checks)
    if machine is not None:
        raise HvxError(f"a machine is for the simulator, but the device is {device}")
    if kind == "local":
        from hvxdsl.fastrpc.local import LocalTransport

        return Session(shared.name, signature, LocalTransport(opening), None)
    from hvxdsl.fastrpc.adb import AdbTransport

    return Session(shared.name, signature, AdbTransport(opening, serial, timeout), None)


def _read_weights(
    library: Library | _File, name: str, spec: WeightsSpec | None, given: _File | None
) -> bytes | None:
    if spec is None:
        if given is not None:
            raise HvxError(f"{name} has no weights, so it takes no weights file")
        return None
    if given is None:
        if isinstance(library, Library):
            return library.weights
        if isinstance(library, bytes):
            raise HvxError(f"{name} needs its weights file: pass weights=")
        if not (given := path_beside(library)).exists():
            raise HvxError(f"{name} needs its weights, but {given} is missing: copy it beside the library")
    content = given if isinstance(given, bytes) else read_file(given)
    spec.check(content, "the weights file" if isinstance(given, bytes) else os.fspath(given), name)
    return content


def _spell_options(options: Mapping[str, str]) -> str:
    pairs = [f"&{name}={value}" for name, value in options.items()]
    if not all(re.fullmatch(r"&\w+=[\w.-]*", pair, re.ASCII) for pair in pairs) or sum(map(len, pairs)) > 200:
        raise HvxError(f"uri_options is {options!r}, but may hold 200 letters, digits and _ . - in all")
    return "".join(pairs)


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
