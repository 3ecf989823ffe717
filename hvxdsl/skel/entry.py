"""The code between a caller and a kernel body: method dispatch, argument checks and capacity choice.

The FastRPC entry gets the scalars word in r2 and the remote_arg array in r3. Every check returns
at once if it fails, with the status that was put in r0 beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence

from hvxdsl.elf.signature import VECTOR_BYTES, Variant
from hvxdsl.encoders import C, Function, P, R, scalar
from hvxdsl.skel import abi
from hvxdsl.skel.options import Options
from hvxdsl.skel.runtime import FP, LR, SP, Runtime

_WORD, _ARGUMENTS, _POINTER, _LENGTH, _LOW_BITS, _GEOMETRY = R[2], R[3], R[4], R[5], R[6], R[7]
_UTIMER = C[31, 30]
_REGISTER_ARGUMENTS = 6


class Entry:
    """Emits one kind of entry, then the checks, which jump to `bodies`."""

    def __init__(
        self, code: Function, runtime: Runtime, variants: Sequence[Variant], options: Options
    ) -> None:
        self._code = code
        self._runtime = runtime
        self._variants = variants
        self._options = options
        self._checked_run = code.label()
        self.bodies = [code.label() for _ in variants]

    def emit_skel(self) -> None:
        """int entry(uint64_t handle, uint32_t scalars, remote_arg *arguments)"""
        code, variant = self._code, self._variants[0]
        inputs, outputs = variant.input_buffers, len(variant.outputs)
        opened, closed, timed = code.label(), code.label(), code.label()
        run = abi.Scalars(abi.RUN_METHOD, inputs, outputs)
        kokoro = self._options.convention == "kokoro"
        if kokoro:
            # The second word makes the workspace an output, so that its ticks reach a host that copies.
            routes = {run.word: timed, run._replace(inputs=inputs - 1, outputs=outputs + 1).word: timed}
        else:
            routes = {run.word: self._checked_run, run._replace(outputs=outputs + 1).word: timed}
        for word, target in {**routes, abi.OPEN: opened, abi.CLOSE: closed}.items():
            code.packet(scalar.p_cmp_eq_RI(P[0], _WORD, word))
            code.packet(scalar.jump_if(P[0], target))
        code.packet(scalar.R_equals_I(R[0], abi.UNSUPPORTED))
        if not kokoro:
            # A method that we know, with the wrong number of buffers, is a bad parameter.
            code.packet(scalar.R_lsr_RI(R[4], _WORD, 24))
            code.packet(scalar.p_cmp_gtu_RI(P[0], R[4], abi.RUN_METHOD))
            code.packet(scalar.jumpr_R_if(P[0], LR))
            code.packet(scalar.R_equals_I(R[0], abi.BAD_PARAMETER))
        code.packet(scalar.jumpr_R(LR))

        code.bind(opened)
        self._check_array()
        handle = 2 * abi.ARGUMENT_BYTES
        code.packet(scalar.memw_RII(_ARGUMENTS, handle, 1))
        code.packet(scalar.memw_RII(_ARGUMENTS, handle + 4, 0))
        if self._options.power:
            code.packet(scalar.jump(self._runtime.power_vote))
        code.bind(closed)
        code.packet(scalar.R_equals_I(R[0], abi.OK), scalar.jumpr_R(LR))

        code.bind(timed)
        self._emit_timed_run(inputs - 1 if kokoro else inputs + outputs, exact_length=not kokoro)
        self._emit_checked_run()

    def emit_plain(self) -> None:
        """int function(geometry, inputs..., workspace, outputs...), with run-time scalars by value."""
        code, variant = self._code, self._variants[0]
        count = len(variant.buffers)
        by_value = [variant.buffer_index(tensor.name) for tensor in variant.inputs if not tensor.shape]
        values = count * abi.ARGUMENT_BYTES
        code.packet(scalar.allocframe_I(values + 8 * len(by_value)))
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
        if self._options.power:
            code.packet(scalar.call(self._runtime.power_vote))
        code.packet(scalar.R_equals_R(_ARGUMENTS, SP))
        code.packet(scalar.call(self._checked_run))
        code.packet(scalar.dealloc_return())
        self._emit_checked_run(word_aligned=(0, *by_value))

    def _emit_timed_run(self, index: int, *, exact_length: bool) -> None:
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
        code.packet(scalar.call(self._checked_run))
        code.packet(scalar.P_equals_CC(R[3, 2], _UTIMER), scalar.p_cmp_eq_RI(P[0], R[0], abi.OK))
        code.packet(scalar.jump_ifnot(P[0], refused))
        code.packet(scalar.R_memw_RI(_POINTER, SP, 8), scalar.P_memd_RI(R[7, 6], SP, 0))
        code.packet(scalar.memd_RIP(_POINTER, 0, R[7, 6]), scalar.memd_RIP(_POINTER, 8, R[3, 2]))
        code.bind(refused)
        code.packet(scalar.dealloc_return())

    def _emit_checked_run(self, word_aligned: Sequence[int] = ()) -> None:
        code = self._code
        code.bind(self._checked_run)
        self._check_array()
        if count := len(self._variants[0].geometry):
            self._check_buffer(0, 4 * count, 0 in word_aligned)
            code.packet(scalar.R_equals_R(_GEOMETRY, _POINTER))
        for variant, body in zip(self._variants, self.bodies, strict=True):
            other = code.label()
            for position, value in enumerate(variant.geometry):
                code.packet(scalar.R_memw_RI(R[4], _GEOMETRY, 4 * position))
                code.packet(scalar.p_cmp_eq_RI(P[0], R[4], value))
                code.packet(scalar.jump_ifnot(P[0], other))
            for index, (_, least) in enumerate(variant.buffers[1:], start=1):
                self._check_buffer(index, least, index in word_aligned)
            code.packet(scalar.R_equals_R(R[0], _ARGUMENTS))
            code.packet(scalar.jump(body))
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
