"""Asks a chip whether its matrix unit computes what the simulator's does.

`python -m hvxdsl.kernels.probe_hmx` prints the same question as a C program for the SDK's simulator.
"""

from __future__ import annotations

import struct
import textwrap
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx
from hvxdsl.asm import assemble
from hvxdsl.encoders import Target

Array = NDArray[Any]
DEPTH = 4


@hx.kernel(hmx=True)
def probe_hmx(k: hx.Builder) -> None:
    """Multiply tiles of f16 and of bytes. Run it with `hvx verify probe_hmx --device ...`."""
    for kind, left, right in (("half", hx.f16, hx.f16), ("byte", hx.u8, hx.i8)):
        parts = {
            "a": k.tiles(left, (2, DEPTH)),
            "b": k.tiles(right, (2, DEPTH)),
            "table": k.scratch(hx.u32, (2, 64), memory="vtcm"),
        }
        for name, tensor in parts.items():
            k.copy(tensor, k.input(f"{kind}_{name}", tensor.dtype, tensor.shape))
        k.wait()
        c = k.tiles(left, (2, 2))
        k.multiply_tiles(c, *parts.values())
        k.copy(k.output(f"{kind}_c", left, c.shape), c)
        k.wait()


@probe_hmx.sample
def probe_hmx_sample(rng: np.random.Generator) -> dict[str, Array]:
    """The first row and column of f16 tiles hold small integers, whose sums no adder need round."""
    a, b = rng.standard_normal((2, 2, DEPTH, 16, 64)).astype("f2")
    a[0], b[0] = rng.integers(-40, 41, (2, DEPTH, 16, 64))
    zeros = np.zeros((2, 32), np.uint32)
    scale, bias = rng.uniform(-1, 1, (2, 2, 32)).astype("f2").view("u2").astype("u4")
    byte_scale = rng.uniform(0.05, 0.3, (2, 32)).astype("f2").view("u2").astype("u4")
    offset = rng.integers(0, 1 << 12, (2, 32), "u4")
    return {
        "half_a": a,
        "half_b": b,
        "half_table": np.hstack([bias << 16 | scale, zeros]),
        "byte_a": rng.integers(0, 256, (2, DEPTH, 16, 128), "u1"),
        "byte_b": rng.integers(-128, 128, (2, DEPTH, 8, 128), "i1"),
        "byte_table": np.hstack([offset << 19 | byte_scale, rng.integers(-9999, 9999, (2, 32)).astype("u4")]),
    }


@probe_hmx.reference(snr_db=60.0)
def probe_hmx_reference(half_a: Array, half_b: Array, half_table: Array) -> dict[str, Array | None]:
    """The control is that f16 is about right. Its last bits, and the bytes, are findings."""
    a, b = (each.reshape(2, DEPTH, 16, 32, 2) for each in (half_a, half_b))
    scale, bias = half_table[:, :32].copy().view("f2").reshape(2, 1, 32, 2, 1).transpose(3, 0, 1, 2, 4)
    sums = np.einsum("itpkr,jtkc->ijpcr", a, b.swapaxes(-1, -2).reshape(2, DEPTH, 32, 32))
    return {"half_c": (sums * scale + bias).reshape(2, 2, 16, 64), "byte_c": None}


@probe_hmx.findings
def probe_hmx_findings(outputs: Mapping[str, Array], simulated: Mapping[str, Array]) -> dict[str, str]:
    def verdict(name: str, tile: tuple[int, ...], excuse: str = "") -> str:
        theirs, ours = (
            each[name][tile].view(f"u{each[name].itemsize}").astype(int) for each in (outputs, simulated)
        )
        if not (unlike := int((theirs != ours).sum())):
            return "matches the simulator's model bit for bit"
        return (
            f"differs in {unlike} of {ours.size} results, by up to {abs(theirs - ours).max()} units{excuse}"
        )

    return {
        "HMX bytes": verdict("byte_c", ()),
        "HMX f16, exact sums": verdict("half_c", (0, 0)),
        "HMX f16, rounded sums": verdict(
            "half_c", (1, 1), "; the model does not round sums, so expect a few"
        ),
    }


def standalone_program() -> str:
    """Its instructions are words, so that the compiler need not know them."""
    inputs = probe_hmx_sample(np.random.default_rng(0))
    with hx.load(probe_hmx.build()) as dsp:
        arrays = {**inputs, **dsp(**inputs)}
    tables = []
    for name, array in arrays.items():
        numbers = textwrap.fill(", ".join(map(hex, array.view("<u4").flat)), 110)
        tables.append(f"static const unsigned {name}[] = {{\n{numbers}\n}};")
    instructions = {
        "clear": "mxclracc; mxclracc.hf; bias = mxmem2(r0)",
        "multiply_halves": "{ activation.hf = mxmem(r0,r1):deep; weight.hf = mxmem(r2,r3) }",
        "store_halves": "cvt.hf = acc(r2); mxmem(r0,r1) = cvt",
        "multiply_bytes": "{ activation.ub = mxmem(r0,r1):cm; weight.b = mxmem(r2,r3) }",
        "store_bytes": "mxmem(r0,r1):after:cm:sat.ub = acc",
    }
    macros = [
        f'#define {name.upper()} ".word {", ".join(hex(word) for (word,) in words)}" // {text}'
        for name, text in instructions.items()
        for words in [struct.iter_unpack("<I", assemble(text, Target(hmx=True)).text)]
    ]
    template = Template(Path(__file__).with_suffix(".c").read_text())
    return template.substitute(depth=DEPTH, instructions="\n".join(macros), tables="\n".join(tables))


if __name__ == "__main__":
    print(standalone_program(), end="")
