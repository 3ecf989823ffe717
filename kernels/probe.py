"""Asks a chip whether it has the IEEE-result instructions, and whether its qfloat is the simulator's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx

Array = NDArray[Any]


@hx.kernel(ieee_fp=True)
def probe(k: hx.Builder, count: int = 1024) -> None:
    """Add and multiply by qfloat and by the IEEE forms. Run it with `hvx verify probe --device ...`."""
    a = k.input("a", hx.f32, (count,))
    b = k.input("b", hx.f32, (count,))
    copy = k.output("copy", hx.f32, (count,))
    qfloat = k.output("qfloat", hx.f32, (2, count))
    ieee = k.output("ieee", hx.f32, (2, count))
    for t in k.range(0, count, hx.f32.lanes):
        u, v = a.vector[t], b.vector[t]
        copy.vector[t] = u
        qfloat.vector[0, t] = u + v
        qfloat.vector[1, t] = u * v
        ieee.vector[0, t] = k.op.Vsf_vadd_VsfVsf(u, v)
        ieee.vector[1, t] = k.op.Vsf_vmpy_VsfVsf(u, v)


@probe.reference(snr_db=120.0)
def probe_reference(a: Array, b: Array) -> dict[str, Array | None]:
    """The copy and qfloat are controls. Whatever the IEEE forms give is a finding, not a failure."""
    return {"copy": a, "qfloat": np.stack([a + b, a * b]), "ieee": None}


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
    return {"IEEE forms": ieee, "qfloat": qfloat}
