"""Powering the matrix unit, and the services through which routines use it. Their words are in r0:

    multiply(target, left, right, table, rows, columns, and the rest of `_Word`)
    overflow()

Threads take turns: each multiply holds a semaphore, and inside that the firmware's lock.
"""

from __future__ import annotations

from enum import IntEnum

from hvxdsl.encoders import Function, P, R, Scalar, hmx, scalar
from hvxdsl.isa import Label
from hvxdsl.skel import abi, context
from hvxdsl.skel.imports import SP, Imports
from hvxdsl.skel.power import emit_request
from hvxdsl.skel.semaphores import Semaphores

SERVICES = MULTIPLY_F16, MULTIPLY_U8, OVERFLOW = "multiply_f16", "multiply_u8", "overflow"
TILE_BYTES, BYTE_WEIGHT_BYTES = 2048, 1024

POWER_HVX, POWER_HMX = 2, 13
_HVX_128_BYTES = 1
_DEEPEST_BYTES = 32 * TILE_BYTES
# An operand that crossed a multiple of this faulted on a phone.
_WINDOW_BYTES = 256 << 10
_KEEP_NEGATIVES = 2
_ARGUMENTS, _BASE = R[16], R[17]


class _Word(IntEnum):
    """Strides are in bytes."""

    TARGET, LEFT, RIGHT, TABLE, ROWS, COLUMNS, DEPTH = range(0, 28, 4)
    TARGET_DOWN, TARGET_ACROSS, LEFT_DOWN, RIGHT_ACROSS, TABLE_ACROSS = range(28, 48, 4)
    # The depth is that of one segment of the left operand, and the gap leads from its end to the next.
    SEGMENTS, GAP = 48, 52


class MatrixUnit:
    def __init__(self, code: Function, imports: Imports, signals: Semaphores) -> None:
        self._code, self._imports, self._signals = code, imports, signals
        self.services = {name: code.label(name) for name in SERVICES}

    def power_up(self, base: Scalar, refused: Label) -> None:
        """Without this vote, the first HMX instruction hangs the DSP until the phone restarts."""
        code = self._code
        for request in (POWER_HVX, POWER_HMX):
            emit_request(code, self._imports, base, {0: request, 8: 1})
        self._jump_unless_zero(refused)

    def power_down(self, base: Scalar) -> None:
        self._code.packet(scalar.R_equals_R(R[0], base))
        self._imports.call("HAP_power_destroy_client")

    def try_lock(self, base: Scalar, refused: Label) -> None:
        """So that a chip without the unit fails the open, and not the first call."""
        self._on_grant("lock", base)
        self._jump_unless_zero(refused)
        self._on_grant("unlock", base)

    def emit(self, used: set[str]) -> None:
        code = self._code
        for name in sorted(used.intersection((MULTIPLY_F16, MULTIPLY_U8))):
            self._emit_multiply(name)
        code.bind(self.services[OVERFLOW])
        # By turns, as other threads may be reporting too.
        self._begin_turn()
        code.packet(scalar.R_memw_RI(R[0], _BASE, context.FAILURE))
        code.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0), scalar.R_equals_I_ifnew(P[0], R[0], abi.OVERFLOW))
        code.packet(scalar.memw_RIR(_BASE, context.FAILURE, R[0]))
        self._end_turn()

    def _on_grant(self, action: str, base: Scalar) -> None:
        self._code.packet(scalar.R_memw_RI(R[0], base, context.VTCM_GRANT))
        self._imports.call(f"compute_resource_hmx_{action}")

    def _jump_unless_zero(self, target: Label) -> None:
        self._code.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0), scalar.jump_ifnotnew(P[0], target))

    def _begin_turn(self) -> None:
        code = self._code
        code.packet(scalar.allocframe_I(8))
        code.packet(scalar.memd_RIP(SP, 0, R[17, 16]), scalar.P_combine_RR(R[17, 16], R[2], R[0]))
        code.packet(scalar.R_add_RI(R[0], _BASE, context.HMX_TURN), scalar.call(self._signals.take))

    def _end_turn(self) -> None:
        code = self._code
        code.packet(scalar.R_add_RI(R[0], _BASE, context.HMX_TURN), scalar.call(self._signals.post))
        code.packet(scalar.P_memd_RI(R[17, 16], SP, 0))
        code.packet(scalar.dealloc_return())

    def _emit_multiply(self, name: str) -> None:
        code = self._code
        failed, done = code.label(), code.label()
        code.bind(self.services[name])
        self._begin_turn()
        code.packet(scalar.R_equals_I(R[0], _HVX_128_BYTES))
        self._imports.call("qurt_hvx_lock")
        self._on_grant("lock", _BASE)
        self._jump_unless_zero(failed)
        _Product(code, is_float=name == MULTIPLY_F16).emit()
        self._on_grant("unlock", _BASE)
        code.bind(done)
        self._imports.call("qurt_hvx_unlock")
        self._end_turn()
        code.bind(failed)
        code.packet(scalar.memw_RII(_BASE, context.FAILURE, abi.NO_HMX), scalar.jump(done))


class _Product:
    """The loops over a product's tiles. They change r0 to r15."""

    def __init__(self, code: Function, *, is_float: bool) -> None:
        self._code, self._is_float = code, is_float

    def emit(self) -> None:
        code = self._code
        column_top, right, table, columns, target, left, down, left_down = (R[n] for n in range(8, 16))
        column, row, loaded, done = code.label("column"), code.label("row"), code.label(), code.label()
        self._load({column_top: _Word.TARGET, right: _Word.RIGHT})
        self._load({table: _Word.TABLE, columns: _Word.COLUMNS})
        self._load({down: _Word.TARGET_DOWN, left_down: _Word.LEFT_DOWN})
        self._load({R[0]: _Word.ROWS})
        code.packet(scalar.R_min_RR(R[0], R[0], columns))
        code.packet(scalar.p_cmp_gt_RI(P[0], R[0], 0), scalar.jump_ifnotnew(P[0], done))
        code.packet(hmx.mxclracc_hf() if self._is_float else hmx.mxclracc(), scalar.R_equals_I(R[1], 1))
        code.bind(column)
        # r1 is how far the table has moved.
        code.packet(scalar.p_cmp_eq_RI(P[0], R[1], 0), scalar.jump_ifnew(P[0], loaded))
        code.packet(hmx.bias_mxmem2_A(table))
        code.bind(loaded)
        self._load({left: _Word.LEFT, R[0]: _Word.ROWS})
        code.packet(scalar.loop1_R(row, R[0]), scalar.R_equals_R(target, column_top))
        code.bind(row)
        code.packet(
            scalar.P_combine_RR(R[1, 0], right, left),
            scalar.R_memw_RI(R[2], _ARGUMENTS, _Word.DEPTH),
            scalar.R_memw_RI(R[7], _ARGUMENTS, _Word.SEGMENTS),
        )
        code.bind(segment := code.label("segment"))
        self._accumulate_halves() if self._is_float else self._accumulate_bytes()
        code.packet(
            scalar.R_memw_RI(R[2], _ARGUMENTS, _Word.DEPTH),
            scalar.R_memw_RI(R[3], _ARGUMENTS, _Word.GAP),
            scalar.R_add_RI(R[7], R[7], -1),
        )
        code.packet(
            scalar.R_add_RR(R[0], R[0], R[3]),
            scalar.p_cmp_gt_RI(P[0], R[7], 0),
            scalar.jump_ifnew(P[0], segment),
        )
        if self._is_float:
            code.packet(scalar.P_combine_II(R[1, 0], 0, _KEEP_NEGATIVES))
            code.packet(hmx.cvt_hf_acc_R(R[0]))
            store = hmx.mxmem_cvt_RR(target, R[1])
        else:
            code.packet(scalar.R_equals_I(R[1], 0))
            store = hmx.mxmem_AR_after_cm_sat_ub(target, R[1])
        code.packet(
            store, scalar.R_add_RR(target, target, down), scalar.R_add_RR(left, left, left_down), endloop=1
        )
        self._load({R[0]: _Word.TARGET_ACROSS, R[1]: _Word.TABLE_ACROSS})
        code.packet(
            scalar.R_memw_RI(R[2], _ARGUMENTS, _Word.RIGHT_ACROSS), scalar.R_add_RI(columns, columns, -1)
        )
        code.packet(*(scalar.R_add_RR(each, each, R[n]) for n, each in enumerate((column_top, table, right))))
        code.packet(scalar.p_cmp_gt_RI(P[0], columns, 0), scalar.jump_t_ifnew(P[0], column))
        code.bind(done)

    def _load(self, words: dict[Scalar, _Word]) -> None:
        self._code.packet(*(scalar.R_memw_RI(each, _ARGUMENTS, word) for each, word in words.items()))

    def _accumulate_halves(self) -> None:
        """r0 and r1 are the operands, and r2 their bytes. Each packet takes as many tiles as it may."""
        code, length, other = self._code, R[3], R[4]
        again = code.label("deep")
        code.bind(again)
        # The distance to a window's last byte is the complement of the place in it.
        code.packet(
            scalar.R_not_R(length, R[0]), scalar.R_not_R(other, R[1]), scalar.R_add_RI(R[5], R[2], -1)
        )
        bits = _WINDOW_BYTES.bit_length() - 1
        code.packet(
            *(scalar.R_extractu_RII(each, each, bits, 0) for each in (length, other)),
            scalar.R_equals_I(R[6], _DEEPEST_BYTES - 1),
        )
        code.packet(scalar.R_min_RR(length, length, other), scalar.R_min_RR(R[5], R[5], R[6]))
        code.packet(scalar.R_min_RR(length, length, R[5]))
        code.packet(
            hmx.activation_hf_mxmem_RR_deep(R[0], length),
            hmx.weight_hf_mxmem_RR(R[1], length),
            scalar.R_add_RI(other, length, 1),
        )
        code.packet(
            scalar.R_add_RR(R[0], R[0], other),
            scalar.R_add_RR(R[1], R[1], other),
            scalar.R_sub_RR(R[2], R[2], other),
        )
        code.packet(scalar.p_cmp_gt_RI(P[0], R[2], 0), scalar.jump_ifnew(P[0], again))

    def _accumulate_bytes(self) -> None:
        """A tile a packet, which is the form that has run on a phone. One tile cannot cross a window."""
        code, tile = self._code, self._code.label("tile")
        code.packet(scalar.R_lsr_RI(R[2], R[2], TILE_BYTES.bit_length() - 1))
        code.packet(
            scalar.R_equals_I(R[3], TILE_BYTES - 1),
            scalar.R_equals_I(R[4], BYTE_WEIGHT_BYTES - 1),
            scalar.loop0_R(tile, R[2]),
        )
        code.bind(tile)
        code.packet(
            hmx.activation_ub_mxmem_RR_cm(R[0], R[3]),
            hmx.weight_b_mxmem_RR(R[1], R[4]),
            scalar.R_add_RI(R[0], R[0], TILE_BYTES),
            scalar.R_add_RI(R[1], R[1], BYTE_WEIGHT_BYTES),
            endloop=0,
        )
