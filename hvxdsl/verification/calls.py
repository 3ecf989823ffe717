"""The calls that a verification makes: good ones, ones that must be refused, and timed ones."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hvxdsl.elf.signature import Variant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import Buffer, Call, Session, load
from hvxdsl.fastrpc.buffers import POISON
from hvxdsl.fastrpc.marshal import Array, logical, marshal
from hvxdsl.fastrpc.session import DEFAULT_TIMEOUT, by_element, describe_unwritten
from hvxdsl.fastrpc.transport import Timing
from hvxdsl.lang.kernel import Kernel, Reference, call_by_name
from hvxdsl.sim import Machine, SimulationError
from hvxdsl.skel import Library, abi
from hvxdsl.verification.compare import Difference, Tolerance, expected_outputs
from hvxdsl.verification.receipt import Case, OutputCheck, Receipt, Refusal, Spread, Times
from hvxdsl.verification.samples import generate_inputs, method_of, parameters_of, ragged_mask

DEVICE_REPEATS = 12
# As floats, these bytes are NaN, which spoils any result that reads padding or fresh workspace.
_JUNK = 0xFF
_SECOND_POISON = 0x3C
_UNKNOWN_METHOD = 30
_SMALLER = "smaller sizes"


def verify(
    kernel: Kernel,
    library: Library | None = None,
    *,
    device: str = "sim",
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    repeats: int | None = None,
    ieee_fp: bool | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Receipt:
    """Check `library`, a build of `kernel`, on generated inputs or on the given ones.

    Calls are timed `repeats` times: by default 12 on a device, and not at all on the simulator.
    """
    if kernel.declared_reference is None:
        raise HvxError(
            f"{kernel.name} has no reference to compare with: "
            f"put @{kernel.name}.reference above a NumPy function of its inputs"
        )
    library = library or kernel.build()
    signature = library.signature
    if not method_of(kernel, library).variants[0].outputs:
        raise HvxError(f"{kernel.name} only changes state, so it has no output to compare with a reference")
    if ieee_fp is None:
        ieee_fp = signature.ieee_fp and not kernel.needs_ieee_fp
    with contextlib.ExitStack() as stack:
        dsp = None if device == "sim" else stack.enter_context(load(library, device, timeout=timeout))
        # A kernel that exists to try the IEEE forms sees what a phone without them does.
        machine = stack.enter_context(Machine(ieee_fp=ieee_fp or (signature.ieee_fp and "zeros")))
        simulator = stack.enter_context(load(library, machine=machine, check_reads=True))
        run = _Verification(
            kernel, kernel.declared_reference, library, device, dsp or simulator, simulator, seed
        )
        for name, tensors in _cases(kernel, library, inputs, seed):
            run.check_case(name, tensors)
        run.check_refusals()
        if repeats is None:
            repeats = 0 if dsp is None else DEVICE_REPEATS
        if repeats and run.receipt.passed:
            run.measure(repeats)
        return run.receipt


def _cases(
    kernel: Kernel, library: Library, inputs: Mapping[str, Any] | None, seed: int
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The last case is the one that is timed."""
    if inputs is not None:
        yield "given inputs", inputs
        return
    for variant in method_of(kernel, library).variants:
        if variant.dims:
            # The middle ones differ, so that a kernel which confuses two sizes shows it.
            middle = {
                dim.name: max(dim.least, dim.most * 5 // 8 - index) for index, dim in enumerate(variant.dims)
            }
            for sizes in ({dim.name: dim.least for dim in variant.dims}, middle):
                yield _SMALLER, generate_inputs(kernel, library, variant, seed=seed, sizes=sizes)
        tensors = generate_inputs(kernel, library, variant, seed=seed)
        if variant.mask is not None and np.all(tensors[variant.mask]):
            if not (ragged := ragged_mask(np.size(tensors[variant.mask]))).all():
                yield "a mask with holes", {**tensors, variant.mask: ragged}
            yield "all frames valid", tensors
        else:
            yield "generated inputs", tensors


class _Verification:
    def __init__(
        self,
        kernel: Kernel,
        reference: Reference,
        library: Library,
        device: str,
        dsp: Session,
        simulator: Session,
        seed: int,
    ) -> None:
        self.kernel = kernel
        self.reference = reference
        self.library = library
        self.method = method_of(kernel, library)
        # The reference knows of no earlier call, so a library with state is opened anew for each.
        self.timing = Timing(cold=bool(library.signature.state_bytes))
        self.dsp = dsp
        self.simulator = simulator
        self.tensors: Mapping[str, Any] = {}
        signature = library.signature
        settings = {**signature.parameters, "threads": signature.threads, "power": signature.power}
        digest = hashlib.sha256(bytes(library)).hexdigest()
        self.receipt = Receipt(
            kernel.name, settings, f"v{signature.arch}", digest, device, dsp.capabilities, seed
        )
        self.fail = self.receipt.failures.append

    def new_call(self, poison: int = POISON) -> Call:
        call = marshal(self.method, self.tensors, padding=_JUNK)
        if (index := call.variant.workspace_index) is not None:
            call.buffers[index].bytes[:] = _JUNK
        for tensor in call.variant.outputs:
            call.buffer(tensor.name).bytes[:] = poison
        # The reference sees the whole capacity, so nothing is cropped.
        call.frames = None
        return call

    def check_case(self, name: str, tensors: Mapping[str, Any]) -> None:
        self.tensors = tensors
        call = self.new_call()
        variant = call.variant
        inputs = {t.name: logical(call.stored(t.name), t.shape).copy() for t in variant.inputs}
        parameters = parameters_of(self.library, self.method, variant)
        expected = expected_outputs(self.reference, variant, inputs, parameters)
        status = self.dsp.invoke(call.scalars, call.buffers, timing=self.timing)
        simulated = call
        if self.dsp is not self.simulator:
            simulated = self.new_call()
            self.simulator.invoke(simulated.scalars, simulated.buffers, timing=self.timing)
        if damaged := [str(buffer.name) for buffer in call.buffers if not buffer.guards_intact]:
            self.fail(f"the guards of {', '.join(damaged)} were overwritten")
        checks: list[OutputCheck] = []
        if status != abi.OK:
            self.fail(f"a good call returned status {abi.describe_status(status)}")
        else:
            if name != _SMALLER and not any(array.any() for array in call.outputs().values()):
                self.fail("every output is all zeros, which a kernel that computes nothing would give too")
            checks += self.check_outputs(call, simulated, expected, parameters)
            if self.simulator.last.status == abi.OK and not any(check.unwritten for check in checks):
                self.check_reads(simulated)
            if self.kernel.declared_findings is not None:
                results = {"inputs": inputs, "outputs": call.outputs(), "simulated": simulated.outputs()}
                self.receipt.findings.update(
                    call_by_name(self.kernel.declared_findings, {**parameters, **results})
                )
        cost = self.simulator.last
        case = Case(name, variant.geometry, status, not damaged, cost.packets, cost.cycles, tuple(checks))
        self.receipt.cases.append(case)

    def check_outputs(
        self, call: Call, simulated: Call, expected: Mapping[str, Array | None], parameters: Mapping[str, Any]
    ) -> Iterator[OutputCheck]:
        outputs, modelled = call.outputs(), simulated.outputs()
        again = None
        if simulated is not call:
            # A byte that is poison by chance will not also be the second poison.
            again = self.new_call(_SECOND_POISON)
            if (status := self.dsp.invoke(again.scalars, again.buffers, timing=self.timing)) != abi.OK:
                self.fail(f"the second good call returned status {abi.describe_status(status)}")
        for tensor in call.variant.outputs:
            name, got, wanted = tensor.name, outputs[tensor.name], expected[tensor.name]
            others = [
                each for each in (wanted, modelled[name]) if each is not None and each.shape != got.shape
            ]
            if others:
                self.fail(f"{name} has the shape {list(got.shape)}, but should have {list(others[0].shape)}")
                continue
            flags = call.buffer(name).unwritten
            if again is not None:
                flags = (call.buffer(name).bytes == POISON) & (again.buffer(name).bytes == _SECOND_POISON)
            assert flags is not None
            missed = by_element(flags, tensor, got.shape)
            difference = None if wanted is None else Difference.between(got, wanted)
            tolerance = Tolerance.of(self.reference, tensor, parameters)
            if missed.any():
                self.fail(f"the kernel {describe_unwritten(name, missed)}")
            elif wanted is not None and wanted.any() and not got.any():
                self.fail(
                    f"{name} is all zeros, as IEEE-result instructions give on most phones; try `hvx check`"
                )
            elif difference is not None and not tolerance.admits(difference):
                self.fail(f"{name} differs from the reference: {difference}, but needs {tolerance}")
            from_model = None if again is None else Difference.between(got, modelled[name])
            yield OutputCheck(name, difference, tolerance, from_model, not got.any(), int(missed.sum()))

    def check_reads(self, call: Call) -> None:
        try:
            self.simulator._require_independent_of_junk(call)
        except SimulationError as error:
            self.fail(error.message)

    def check_refusals(self) -> None:
        call = self.new_call()
        for description, scalars, replaced, expected in _bad_calls(call, self.method.variants):
            buffers = [replaced.get(index, buffer) for index, buffer in enumerate(call.buffers)]
            status = self.dsp.invoke(scalars, buffers)
            untouched = all(buffer.untouched for buffer in buffers[call.variant.input_buffers :])
            refusal = Refusal(description, status, expected, untouched)
            self.receipt.refusals.append(refusal)
            if not refusal.passed:
                wrote = "" if untouched else ", and wrote to an output"
                self.fail(f"a call with {description} returned {status}{wrote}, but must return {expected}")

    def measure(self, repeats: int) -> None:
        call = self.new_call()
        scalars, tick_buffer = abi.Scalars.of(call.scalars), call.variant.workspace_index
        if self.library.signature.convention != "kokoro":
            scalars = scalars._replace(outputs=scalars.outputs + 1)
            tick_buffer = len(call.buffers)
            call.buffers.append(Buffer(abi.TICK_BYTES, name="ticks"))
        outcomes = []
        for cold in (True, False):
            if (
                status := self.dsp.invoke(
                    scalars.word, call.buffers, timing=Timing(repeats, cold, tick_buffer)
                )
            ) != abi.OK:
                self.fail(f"a timed call returned status {abi.describe_status(status)}")
                return
            outcomes.append(self.dsp.last)
        cold_ms, warm_ms = (Spread.of([1e3 * seconds for seconds in each.seconds]) for each in outcomes)
        cycles = self.receipt.cases[-1].modelled_cycles
        self.receipt.times = Times(cold_ms, warm_ms, Spread.of(outcomes[-1].ticks), cycles)


def _bad_calls(
    call: Call, variants: tuple[Variant, ...]
) -> Iterator[tuple[str, int, dict[int, Buffer], int]]:
    """A description, the scalars word, the buffers to replace, and the status that is due."""
    geometry, fixed = call.variant.geometry, len(variants[0].geometry)
    wrong = [(position, value + step) for position, value in enumerate(geometry[:fixed]) for step in (-1, 1)]
    for position, dim in enumerate(variants[-1].dims, fixed):
        wrong += [(position, dim.least - 1), (position, dim.most + 1)]
    for position, value in wrong:
        words = (*geometry[:position], value % 2**32, *geometry[position + 1 :])
        if position >= fixed or all(words[:fixed] != variant.geometry for variant in variants):
            yield (
                f"geometry {list(words)}",
                call.scalars,
                {0: Buffer(np.array(words, "<u4"))},
                abi.BAD_PARAMETER,
            )
    last = len(call.buffers) - 1
    name, length = call.variant.buffers[last]
    yield f"{name} one byte short", call.scalars, {last: Buffer(length - 1)}, abi.BAD_PARAMETER
    unknown = abi.Scalars.of(call.scalars)._replace(method=_UNKNOWN_METHOD).word
    yield f"method {_UNKNOWN_METHOD}", unknown, {}, abi.UNSUPPORTED
