"""Taking VTCM from the compute resource manager when a handle opens, and giving it back."""

from __future__ import annotations

from hvxdsl.encoders import Function, P, R, Scalar, scalar
from hvxdsl.isa import Label
from hvxdsl.skel import context
from hvxdsl.skel.imports import MISSING, Imports

# Longer waits have hung other clients.
_NO_WAIT = 0


def acquire(
    code: Function, imports: Imports, base: Scalar, size: int, refused: Label, *, with_hmx: bool
) -> None:
    """All of it or nothing, in one page, since a gather cannot cross into another."""

    def call(name: str) -> None:
        code.packet(scalar.R_add_RI(R[0], base, context.VTCM_REQUEST))
        imports.call(f"compute_resource_{name}")

    call("attr_init")
    code.packet(scalar.R_equals_I(R[1], size), scalar.R_equals_I(R[3], 0))
    code.packet(scalar.R_equals_R(R[2], R[1]))
    call("attr_set_vtcm_param_v2")
    if with_hmx:
        code.packet(scalar.R_equals_I(R[1], 1))
        call("attr_set_hmx_param")
    code.packet(scalar.R_equals_I(R[1], _NO_WAIT))
    call("acquire")
    code.packet(scalar.p_cmp_eq_RI(P[0], R[0], MISSING), scalar.jump_ifnew(P[0], refused))
    code.packet(scalar.memw_RIR(base, context.VTCM_GRANT, R[0]))
    code.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0), scalar.jump_ifnew(P[0], refused))
    code.packet(scalar.R_add_RI(R[1], base, context.VTCM), scalar.R_add_RI(R[2], base, context.VTCM_BYTES))
    call("attr_get_vtcm_ptr_v2")
    code.packet(scalar.R_memw_RI(R[0], base, context.VTCM_BYTES))
    code.packet(scalar.p_cmp_gtu_RI(P[0], R[0], size - 1), scalar.jump_ifnotnew(P[0], refused))


def release(code: Function, imports: Imports, base: Scalar) -> None:
    done = code.label()
    code.packet(scalar.R_memw_RI(R[0], base, context.VTCM_GRANT))
    code.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0), scalar.jump_ifnew(P[0], done))
    imports.call("compute_resource_release")
    code.bind(done)
