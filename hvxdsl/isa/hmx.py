"""The matrix unit's forms, which LLVM 22 lacks. Only those that two public sources describe are here."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product

from hvxdsl.isa.form import Form, Operand

ACTIVATION, WEIGHT = "hmx_activation", "hmx_weight"  # Traits. One of each makes a packet that multiplies.

_QEMU = "qualcomm/qemu's encoding table"
_LLVM = f"{_QEMU}, and LLVM's tests"
_LOAD, _STORE = 0x9200_0000, 0xA6E0_0000
_SLOT0, _SLOT1 = 1, 2
_OPERANDS = {
    name: Operand(
        name, "R", read=True, choices=tuple(range(32)), read_stage=1, positions=tuple(range(low, low + 5))
    )
    for name, low in (("Rs", 16), ("Rt", 8))
}

# LLVM's name without M8_, the syntax, the low bits of the word, and the witness.
_LOADS = (
    ("mxmem_blk_sm_act_hf", "activation.hf = mxmem(Rs,Rt)", 0x00E4, _LLVM),
    ("mxmem_sm_act_hf", "activation.hf = mxmem(Rs,Rt):deep", 0x00E2, _LLVM),
    ("mxmems_blk_sm_act_hf", "activation.hf = mxmem(Rs,Rt):single", 0x00F8, _LLVM),
    ("mxmem_blk_sm_act_ub", "activation.ub = mxmem(Rs,Rt)", 0x00EC, _QEMU),
    ("mxmem_blk_dm_act_ub", "activation.ub = mxmem(Rs,Rt):cm", 0x00ED, _QEMU),
    ("mxmem_sm_act_ub", "activation.ub = mxmem(Rs,Rt):deep", 0x00E0, _QEMU),
    ("mxmem_dm_act_ub", "activation.ub = mxmem(Rs,Rt):deep:cm", 0x00E1, _QEMU),
    ("mxmems_blk_sm_act_ub", "activation.ub = mxmem(Rs,Rt):single", 0x00F0, _QEMU),
    ("mxmems_blk_dm_act_ub", "activation.ub = mxmem(Rs,Rt):single:cm", 0x00F1, _QEMU),
    ("mxmem_wei_hf", "weight.hf = mxmem(Rs,Rt)", 0x20EF, _LLVM),
    ("mxmemdp_wei_hf", "weight.hf = mxmem(Rs,Rt):deep", 0x20F4, _LLVM),
    ("mxmem_wei_b", "weight.b = mxmem(Rs,Rt)", 0x20E0, _QEMU),
    ("mxmemdp_wei_b", "weight.b = mxmem(Rs,Rt):deep", 0x20E8, _QEMU),
    ("mxmem_wei_n", "weight.n = mxmem(Rs,Rt)", 0x20E1, _QEMU),
    ("mxmemdp_wei_n", "weight.n = mxmem(Rs,Rt):deep", 0x20EE, _QEMU),
    ("mxmem_bias", "bias = mxmem(Rs)", 0x03FF, _QEMU),
    ("mxmem2_bias", "bias = mxmem2(Rs)", 0x03FE, _LLVM),
)
_STORES = (
    ("mxclracc", "mxclracc", 0x0011, _QEMU),
    ("mxclracc_hf", "mxclracc.hf", 0x0013, _LLVM),
    ("mxswap", "mxswapacc", 0x0014, _QEMU),
    ("mxmem2_st_bias", "mxmem2(Rs) = bias", 0x0016, _LLVM),
    ("cvt_rs_hf", "cvt.hf = acc(Rs)", 0x1A10, _LLVM),
    ("cvt_rs_ub", "cvt.ub = acc(Rs)", 0x1710, _QEMU),
    ("mxmem", "mxmem(Rs,Rt) = cvt", 0x0018, _LLVM),
    ("mxcvtr_sat_hf", "mxmem(Rs,Rt):after.hf = acc", 0x2004, _QEMU),
    ("mxcvtr_sat_hf_r", "mxmem(Rs,Rt):after:retain.hf = acc", 0x200C, _QEMU),
    *(
        (
            f"mxcvtr{'_dm' * cm}{'_sat' * sat}_ub{'_r' * retain}",
            f"mxmem(Rs,Rt):after{':retain' * retain}{':cm' * cm}{':sat' * sat}.ub = acc",
            6 - 2 * sat + cm + 8 * retain,
            _QEMU,
        )
        for retain, cm, sat in product((0, 1), repeat=3)
    ),
)
# The intrinsics' names follow the syntax, but for these.
_ENCODERS = {"mxmem2_st_bias": "mxmem2_bias_A", "mxmem": "mxmem_cvt_RR"}


def _encoder(syntax: str) -> str:
    arguments = "RR" if syntax.startswith(("activation", "weight")) else "AR"
    text = syntax.removesuffix(" = acc").replace("acc(Rs)", "acc R").replace("(Rs)", " A")
    return "_".join(re.findall(r"\w+", text.replace("(Rs,Rt)", f" {arguments}")))


def hmx_forms() -> Iterator[Form]:
    for base, kind, access, rows in ((_LOAD, "LD", "load", _LOADS), (_STORE, "ST", "store", _STORES)):
        for name, syntax, bits, witness in rows:
            role = {"activation": [ACTIVATION], "weight": [WEIGHT]}.get(syntax.partition(".")[0], [])
            yield Form(
                name=f"M8_{name}",
                syntax=syntax,
                operands=tuple(operand for letters, operand in _OPERANDS.items() if letters in syntax),
                encoder=f"hmx.{_ENCODERS.get(name) or _encoder(syntax)}",
                first_arch=73 if "cvt" in syntax else 68,
                feature="hmx",
                witness=witness,
                bits=base | bits,
                kind=kind,
                slots=_SLOT1 if ACTIVATION in role else _SLOT0,
                traits=frozenset([access, *role]),
            )
