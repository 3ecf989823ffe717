"""The code between a caller and a kernel body: method dispatch, argument checks and capacity choice.

The FastRPC entry gets the handle in r0, the scalars word in r2 and the remote_arg array in r3. Every check
returns at once if it fails, with the status that was put in r0 beforehand.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from hvxdsl.elf.signature import VECTOR_BYTES, Method, Signature, Variant
from hvxdsl.encoders import C, Function, P, R, scalar
from hvxdsl.isa import Label
from hvxdsl.skel import abi
from hvxdsl.skel.handle import Handle
from hvxdsl.skel.imports import FP, LR, SP, Imports
from hvxdsl.skel.power import emit_vote

_WORD, _ARGUMENTS, _POINTER, _LENGTH, _LOW_BITS, _GEOMETRY, _CONTEXT = (R[n] for n in (2, 3, 4, 5, 6, 7, 9))
_UTIMER = C[31, 30]
_REGISTER_ARGUMENTS = 6
_MOST_BUFFERS = 255
_OPENED_HANDLE = 2 * abi.ARGUMENT_BYTES


class Entry:
    """Emits one kind of entry, then the checks. `bodies` has a label for each capacity of each method."""

    def __init__(
        self,
        code: Function,
        imports: Imports,
        signature: Signature,
        handle: Handle | None,
        bodies: Mapping[str, Sequence[Label]],
    ) -> None:
        self._code, self._imports, self._signature = code, imports, signature
        self._handle, self._bodies = handle, bodies
        self._vote = code.label("vote")

    def emit_skel(self) -> None:
        """int entry(uint64_t handle, uint32_t scalars, remote_arg *arguments)"""
        code, signature = self._code, self._signature
        kokoro = signature.convention == "kokoro"
        runs = [(method, code.label(method.name), code.label()) for method in signature.methods]
        opened, closed, bound = code.label("open"), code.label("close"), code.label("bind")
        routes = {
            word: timed if is_timed else plain
            for method, plain, timed in runs
            for word, is_timed in _scalars_words(method, kokoro)
        }
        routes |= {abi.OPEN: opened, abi.CLOSE: closed} | ({abi.BIND: bound} if signature.weights else {})
        if self._handle:
            code.packet(scalar.R_equals_R(_CONTEXT, R[0]))
        for word, target in routes.items():
            code.packet(scalar.p_cmp_eq_RI(P[0], _WORD, word))
            code.packet(scalar.jump_if(P[0], target))
        code.packet(scalar.R_equals_I(R[0], abi.UNSUPPORTED))
        if not kokoro:
            # A method that we know, with the wrong number of buffers, is a bad parameter.
            code.packet(scalar.R_lsr_RI(R[4], _WORD, 24))
            code.packet(scalar.p_cmp_gtu_RI(P[0], R[4], signature.methods[-1].number))
            code.packet(scalar.jumpr_R_if(P[0], LR))
            code.packet(scalar.R_equals_I(R[0], abi.BAD_PARAMETER))
        code.packet(scalar.jumpr_R(LR))

        code.bind(opened)
        self._emit_open()
        code.bind(closed)
        self._emit_close()
        if self._handle and signature.weights:
            code.bind(bound)
            self._check_array()
            self._check_buffer(0, signature.weights.nbytes)
            self._handle.emit_bind(signature.weights, _POINTER, _CONTEXT)
        for method, plain, timed in runs:
            variant = method.variants[0]
            code.bind(timed)
            ticks = variant.workspace_index if kokoro else None
            self._emit_timed_run(plain, ticks or len(variant.buffers), exact_length=not kokoro)
            code.bind(plain)
            self._emit_checked_run(method)
        self._emit_vote()

    def emit_plain(self) -> None:
        """int function(geometry, inputs..., workspace, outputs...), with run-time scalars by value.

        With no open or close, its workers last for one call.
        """
        code, (method,) = self._code, self._signature.methods
        variant, checked, done = method.variants[0], code.label(), code.label()
        count = len(variant.buffers)
        by_value = [variant.buffer_index(tensor.name) for tensor in variant.inputs if not tensor.shape]
        values = count * abi.ARGUMENT_BYTES
        kept = values + 8 * len(by_value)
        code.packet(scalar.allocframe_I(kept + 8))
        # The caller vouches for the lengths.
        code.packet(scalar.R_equals_I(R[8], -1))
        for index in range(count):
            argument = R[min(index, _REGISTER_ARGUMENTS)]
            if index >= _REGISTER_ARGUMENTS:
                code.packet(scalar.R_memw_RI(argument, FP, 8 + 4 * (index - _REGISTER_ARGUMENTS)))
            if index in by_value:
                home = values + 8 * by_value.index(index)
                code.packet(scalar.memw_RIR(SP, home, argument), scalar.R_add_RI(argument, SP, home))
            offset = index * abi.ARGUMENT_BYTES
            code.packet(scalar.memw_RIR(SP, offset, argument), scalar.memw_RIR(SP, offset + 4, R[8]))
        if self._signature.power:
            code.packet(scalar.call(self._vote))
        if self._handle:
            self._create_or(done)
            code.packet(scalar.memw_RIR(SP, kept, R[1]), scalar.R_equals_R(_CONTEXT, R[1]))
        code.packet(scalar.R_equals_R(_ARGUMENTS, SP))
        code.packet(scalar.call(checked))
        if self._handle:
            code.packet(scalar.memw_RIR(SP, kept + 4, R[0]))
            code.packet(scalar.R_memw_RI(R[0], SP, kept), scalar.call(self._handle.destroy))
            code.packet(scalar.R_memw_RI(R[0], SP, kept + 4))
        code.bind(done)
        code.packet(scalar.dealloc_return())
        code.bind(checked)
        self._emit_checked_run(method, (0, *by_value, *[count - 1] * bool(variant.computed)))
        self._emit_vote()

    def _emit_vote(self) -> None:
        if self._signature.power:
            self._code.bind(self._vote)
            emit_vote(self._code, self._imports, self._signature.power)

    def _create_or(self, failed: Label) -> None:
        assert self._handle is not None
        self._code.packet(scalar.call(self._handle.create))
        self._code.packet(scalar.p_cmp_eq_RI(P[0], R[0], abi.OK), scalar.jump_ifnotnew(P[0], failed))

    def _emit_open(self) -> None:
        code, failed = self._code, self._code.label()
        self._check_array()
        code.packet(scalar.allocframe_I(8))
        code.packet(scalar.memw_RIR(SP, 0, _ARGUMENTS))
        if self._signature.power:
            code.packet(scalar.call(self._vote))
        if self._handle:
            self._create_or(failed)
        else:
            code.packet(scalar.R_equals_I(R[0], abi.OK), scalar.R_equals_I(R[1], 1))
        code.packet(scalar.R_memw_RI(_ARGUMENTS, SP, 0))
        code.packet(scalar.memw_RIR(_ARGUMENTS, _OPENED_HANDLE, R[1]))
        code.packet(scalar.memw_RII(_ARGUMENTS, _OPENED_HANDLE + 4, 0))
        code.bind(failed)
        code.packet(scalar.dealloc_return())

    def _emit_close(self) -> None:
        code = self._code
        if self._handle:
            self._check_array()
            code.packet(scalar.allocframe_I(0))
            code.packet(scalar.R_memw_RI(R[0], _ARGUMENTS, 0), scalar.call(self._handle.destroy))
        code.packet(
            scalar.R_equals_I(R[0], abi.OK), scalar.dealloc_return() if self._handle else scalar.jumpr_R(LR)
        )

    def _emit_timed_run(self, run: Label, index: int, *, exact_length: bool) -> None:
        """Run, and if that succeeds, write the timer's readings to the start of buffer `index`."""
        code = self._code
        self._check_array()
        self._check_buffer(index, abi.TICK_BYTES)
        if exact_length:
            # So that a stray extra output is refused, not taken for a tick buffer.
            code.packet(scalar.p_cmp_eq_RI(P[0], _LENGTH, abi.TICK_BYTES))
            code.packet(scalar.jumpr_R_ifnot(P[0], LR))
        refused = code.label()
        code.packet(scalar.allocframe_I(16))
        code.packet(scalar.P_equals_CC(R[7, 6], _UTIMER), scalar.memw_RIR(SP, 8, _POINTER))
        code.packet(scalar.memd_RIP(SP, 0, R[7, 6]))
        code.packet(scalar.call(run))
        code.packet(scalar.P_equals_CC(R[3, 2], _UTIMER), scalar.p_cmp_eq_RI(P[0], R[0], abi.OK))
        code.packet(scalar.jump_ifnot(P[0], refused))
        code.packet(scalar.R_memw_RI(_POINTER, SP, 8), scalar.P_memd_RI(R[7, 6], SP, 0))
        code.packet(scalar.memd_RIP(_POINTER, 0, R[7, 6]), scalar.memd_RIP(_POINTER, 8, R[3, 2]))
        code.bind(refused)
        code.packet(scalar.dealloc_return())

    def _emit_checked_run(self, method: Method, word_aligned: Sequence[int] = ()) -> None:
        code = self._code
        self._check_array()
        if geometry_bytes := method.variants[0].buffers[0][1]:
            self._check_buffer(0, geometry_bytes, 0 in word_aligned)
            code.packet(scalar.R_equals_R(_GEOMETRY, _POINTER))
        for variant, body in zip(method.variants, self._bodies[method.name], strict=True):
            other = code.label()
            for position, value in enumerate(variant.geometry):
                code.packet(scalar.R_memw_RI(R[4], _GEOMETRY, 4 * position))
                code.packet(scalar.p_cmp_eq_RI(P[0], R[4], value))
                code.packet(scalar.jump_ifnot(P[0], other))
            for index, least in enumerate(_fixed_lengths(variant)[1:], start=1):
                self._check_buffer(index, least, index in word_aligned)
            code.packet(scalar.R_equals_R(R[0], _ARGUMENTS))
            if self._handle:
                code.packet(scalar.R_add_pc_I(R[1], body), scalar.R_equals_R(R[2], _CONTEXT))
            code.packet(scalar.jump(self._handle.run if self._handle else body).with_extender())
            code.bind(other)
        code.packet(scalar.jumpr_R(LR))

    def _check_array(self) -> None:
        self._code.packet(
            scalar.R_equals_I(R[0], abi.BAD_PARAMETER),
            scalar.R_equals_I(_LOW_BITS, VECTOR_BYTES - 1),
            scalar.p_cmp_eq_RI(P[0], _ARGUMENTS, 0),
        )
        self._code.packet(scalar.jumpr_R_if(P[0], LR))

    def _check_buffer(self, index: int, least: int, word_aligned: bool = False) -> None:
        offset = index * abi.ARGUMENT_BYTES
        self._code.packet(
            scalar.R_memw_RI(_POINTER, _ARGUMENTS, offset), scalar.R_memw_RI(_LENGTH, _ARGUMENTS, offset + 4)
        )
        # Compares that write one predicate in one packet are ANDed.
        self._code.packet(
            scalar.p_cmp_gtu_RI(P[0], _POINTER, 0),
            scalar.p_bitsclr_RI(P[0], _POINTER, 3)
            if word_aligned
            else scalar.p_bitsclr_RR(P[0], _POINTER, _LOW_BITS),
            scalar.p_cmp_gtu_RI(P[0], _LENGTH, least - 1),
        )
        self._code.packet(scalar.jumpr_R_ifnot(P[0], LR))


def _scalars_words(method: Method, kokoro: bool) -> Iterator[tuple[int, bool]]:
    """Each word that calls it, and whether that call wants the ticks."""
    variant = method.variants[0]
    inputs, outputs = variant.counts
    # The workspace lies between the inputs and the outputs. Clients built for record 1 count it as an input.
    for moved in range(1 + bool(variant.workspace_bytes)):
        call = abi.Scalars(method.number, inputs + moved, outputs - moved)
        if call.outputs <= _MOST_BUFFERS:
            yield call.word, kokoro
        if call.outputs < _MOST_BUFFERS and not kokoro:
            yield call._replace(outputs=call.outputs + 1).word, True


def _fixed_lengths(variant: Variant) -> list[int]:
    """The body checks the length of a tensor that has run-time sizes, once it has checked those."""
    sized = {variant.buffer_index(tensor.name) for tensor in variant.tensors if tensor.formulas}
    return [1 if index in sized else length for index, (_, length) in enumerate(variant.buffers)]
