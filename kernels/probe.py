"""Asks a chip whether it has the IEEE-result instructions, and whether its qfloat is the simulator's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx

Array = NDArray[Any]
# 1.5 * 2**23 + 127. In IEEE arithmetic, adding it rounds to an integer, which is how many an exp begins.
MAGIC = 12583039.0


@hx.kernel(ieee_fp=True)
def probe(k: hx.Builder, count: int = 1024) -> None:
    """Add and multiply by qfloat and by the IEEE forms. Run it with `hvx verify probe --device ...`."""
    a = k.input("a", hx.f32, (count,))
    b = k.input("b", hx.f32, (count,))
    copy = k.output("copy", hx.f32, (count,))
    qfloat = k.output("qfloat", hx.f32, (2, count))
    ieee = k.output("ieee", hx.f32, (2, count))
    magic = k.output("magic", hx.f32, (2, count))
    big = k.splat(hx.f32, MAGIC)
    for t in k.range(0, count, hx.f32.lanes):
        u, v = a.vector[t], b.vector[t]
        copy.vector[t] = u
        qfloat.vector[0, t] = u + v
        qfloat.vector[1, t] = u * v
        ieee.vector[0, t] = k.op.Vsf_vadd_VsfVsf(u, v)
        ieee.vector[1, t] = k.op.Vsf_vmpy_VsfVsf(u, v)
        magic.vector[0, t] = total = k.op.Vsf_equals_Vqf32(k.op.Vqf32_vadd_VsfVsf(u, big))
        magic.vector[1, t] = k.op.Vsf_equals_Vqf32(k.op.Vqf32_vsub_VsfVsf(total, big))


@probe.reference(snr_db=120.0)
def probe_reference(a: Array, b: Array) -> dict[str, Array | None]:
    """The copy and qfloat are controls. Whatever the others give is a finding, not a failure."""
    return {"copy": a, "qfloat": np.stack([a + b, a * b]), "ieee": None, "magic": None}


@probe.findings
def probe_findings(
    inputs: Mapping[str, Array], outputs: Mapping[str, Array], simulated: Mapping[str, Array]
) -> dict[str, str]:
    a, b = inputs["a"], inputs["b"]
    exact = np.stack([a + b, a * b])
    wrong = int((outputs["ieee"] != exact).sum())
    if not wrong:
        ieee = "work: --ieee-fp is safe on this chip"
    elif not outputs["ieee"].any():
        ieee = "give zeros: do not use --ieee-fp on this chip"
    else:
        ieee = f"are wrong in {wrong} of {exact.size} results: do not use --ieee-fp on this chip"
    unlike = int((outputs["qfloat"].view("u4") != simulated["qfloat"].view("u4")).sum())
    qfloat = "matches the simulator's model bit for bit"
    if unlike:
        qfloat = (
            f"differs from the simulator's model in {unlike} of {exact.size} results, as V79 and later do"
        )
    findings = {"IEEE forms": ieee, "qfloat": qfloat}
    # A probe that an earlier release built has no such output.
    if "magic" in outputs:
        findings["Rounding by a magic number"] = _magic_finding(a, outputs["magic"], simulated["magic"])
    return findings


def _magic_finding(a: Array, found: Array, modelled: Array) -> str:
    total = a + np.float32(MAGIC)
    missed = int((found != [total, total - np.float32(MAGIC)]).any(axis=0).sum())
    unlike = int((found != modelled).any(axis=0).sum())
    verdict = f"misses the nearest integer in {missed} of {a.size} cases" if missed else "works"
    if unlike:
        return f"{verdict}, and differs from the simulator's model in {unlike}"
    return f"{verdict}, as in the simulator's model"
