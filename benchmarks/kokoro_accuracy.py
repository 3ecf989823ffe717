"""Each kernel's SNR on full-size tensors captured from Kokoro-82M.

Run it with `python -m benchmarks.kokoro_accuracy FOLDER`, where the folder holds the captures that
golden/kokoro was cut from. It exits with 1 if an f32 result is under 110 dB.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels import SHIPPED
from hvxdsl.kernels.conv1d import conv1d_reference
from hvxdsl.kernels.host import quantise_activations, quantise_w8a16
from hvxdsl.kernels.references import Array
from hvxdsl.ops.conv.methods import METHODS
from hvxdsl.verification.compare import Difference

Result = tuple[str, str, Array, Array]


def run(name: str, inputs: Mapping[str, Array], **parameters: Any) -> Array:
    with hx.load(SHIPPED[name].build(**parameters)) as dsp:
        return dsp(**inputs)["y"]


def residual_block(folder: Path) -> Iterator[Result]:
    block, expected = (
        dict(np.load(folder / "resblock3_inputs.npz")),
        np.load(folder / "resblock3_expected.npz"),
    )
    first = {name: array if name == "x" else array[0] for name, array in block.items()}
    snake = {"x": block["x"], **{name: first[f"{name}1"] for name in ("gamma", "beta", "alpha")}}
    for dtype in (hx.f32, hx.f16):
        yield "adain_snake", dtype.name, run("adain_snake", snake, dtype=dtype), expected["adain_snake"]
    yield "r0sub0", "f32", run("r0sub0", first), expected["r0sub0"]
    yield "resblock", "f32", run("resblock", block), expected["resblock"]

    # No capture holds a convolution's output alone, so these are measured against float64.
    x, w, b = expected["adain_snake"], first["w1"], first["b1"]
    exact = conv1d_reference(x.astype(float), np.ones(x.shape[1]), w.astype(float), b, dilation=3)
    inputs = {"x": x, "w": w, "b": b}
    for method in METHODS:
        yield f"conv1d, {method}", "f32", run("conv1d", inputs, dilation=3, method=method), exact
    yield "conv1d", "f16", run("conv1d", inputs, dilation=3, dtype=hx.f16), exact
    (x16, x_step), (_, y_step) = quantise_activations(x), quantise_activations(exact)
    integers = run("conv1d_w8a16", {"x": x16, **quantise_w8a16(w, b, x_step, y_step)}, dilation=3)
    yield "conv1d_w8a16", "w8a16", integers * y_step, exact


def transposed(folder: Path) -> Iterator[Result]:
    for name, shape in [
        ("upsample6", {"taps": 12, "stride": 6, "padding": 3}),
        ("depthwise_upsample2", {"taps": 3, "stride": 2, "padding": 1, "output_padding": 1, "groups": 1090}),
    ]:
        inputs = dict(np.load(folder / f"{name}.npz"))
        expected = inputs.pop("expected")
        channels, frames = inputs["x"].shape
        y = run(
            "conv_transpose1d",
            inputs,
            in_channels=channels,
            out_channels=len(expected),
            frames=frames,
            **shape,
        )
        yield f"conv_transpose1d, {name}", "f32", y, expected


def main(folder: Path) -> int:
    print("| Kernel | Type | SNR |\n|---|---|---|")
    failed = False
    for results in (residual_block(folder), transposed(folder)):
        for name, precision, y, expected in results:
            snr_db = Difference.between(y, expected).snr_db or 0
            failed |= precision == "f32" and snr_db < 110
            print(f"| {name} | {precision} | {snr_db:.1f} dB |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
