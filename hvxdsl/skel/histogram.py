"""The loop round `vhist`, whose counters are all 32 vector registers. Routines call it with its words in r0:

    count_bytes(source, rows, stride, length, counters)

Each row starts on a vector. `counters` gets the registers: for each eight bins, eight sets of 16-bit counts.
"""

from __future__ import annotations

from hvxdsl.encoders import Function, P, Q, R, V, hvx, scalar
from hvxdsl.isa import Label
from hvxdsl.skel.imports import LR

COUNT_BYTES = "count_bytes"
COUNTERS = 32

_ROW, _ROWS, _STRIDE, _LENGTH, _TARGET, _WHOLE, _NEXT = (R[n] for n in range(1, 8))


def emit_histogram(code: Function) -> Label:
    entry, row, vector, tail, advance, store = (
        code.label(name) for name in (COUNT_BYTES, "row", "vector", "tail", "advance", "store")
    )
    code.bind(entry)
    for word, register in enumerate((_ROW, _ROWS, _STRIDE, _LENGTH, _TARGET)):
        code.packet(scalar.R_memw_RI(register, R[0], 4 * word))
    for first in range(0, COUNTERS, 4):
        code.packet(*(hvx.V_vxor_VV(V[each], V[each], V[each]) for each in range(first, first + 4)))
    code.packet(
        hvx.Q_vsetq_R(Q[0], _LENGTH),
        scalar.R_lsr_RI(_WHOLE, _LENGTH, 7),
        scalar.R_and_RI(_LENGTH, _LENGTH, 127),
    )
    code.packet(scalar.p_cmp_gt_RI(P[1], _WHOLE, 0), scalar.p_cmp_gt_RI(P[2], _LENGTH, 0))
    code.packet(scalar.p_cmp_gt_RI(P[0], _ROWS, 0), scalar.jump_ifnotnew(P[0], store))
    code.packet(scalar.loop1_R(row, _ROWS))
    code.bind(row)
    code.packet(scalar.R_equals_R(_NEXT, _ROW), scalar.jump_ifnot(P[1], tail))
    code.packet(scalar.loop0_R(vector, _WHOLE))
    code.bind(vector)
    # A .tmp load feeds `vhist`, and leaves its register as it was.
    code.packet(hvx.V_vmem_RI_post_tmp(V[0], _NEXT, 1), hvx.vhist(), endloop=0)
    code.bind(tail)
    code.packet(scalar.jump_ifnot(P[2], advance))
    code.packet(hvx.V_vmem_RI_tmp(V[0], _NEXT, 0), hvx.vhist_Q(Q[0]))
    code.bind(advance)
    code.packet(scalar.R_add_RR(_ROW, _ROW, _STRIDE), endloop=1)
    code.bind(store)
    for each in range(COUNTERS):
        code.packet(hvx.vmem_RIV_post(_TARGET, 1, V[each]))
    code.packet(scalar.jumpr_R(LR))
    return entry
