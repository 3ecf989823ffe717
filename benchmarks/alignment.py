"""What aligned rows are worth: one AdaIN+Snake body at a stride of 7681 floats and at 7712.

Run it with `python -m benchmarks.alignment`. Cycles are modelled, and the model's two extra cycles for a
`vmemu` are a guess, so the table shows the result with and without them.
"""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.adain_snake import adain_snake_reference
from hvxdsl.ops.adain import adain_snake_pass
from hvxdsl.ops.frames import Extent
from hvxdsl.sim import Machine
from hvxdsl.verification.compare import Difference

CHANNELS, FRAMES, PADDED = 128, 7681, 7712
GUESSED_CYCLES = 2


class Unaligned(hx.Tensor):
    """A tensor whose every vector access is a `vmemu`."""

    vector: Any = hx.Tensor.unaligned

    @staticmethod
    def of(tensor: hx.Tensor) -> hx.Tensor:
        alias = copy.copy(tensor)
        alias.__class__ = Unaligned
        return alias

    def at(self, *indices: int | hx.Scalar) -> hx.Tensor:
        return Unaligned.of(super().at(*indices))

    def padded(self) -> hx.Tensor:
        return self


@hx.kernel
def strided(k: hx.Builder, stride: int, aligned: bool) -> None:
    # At a stride of 7681 a row's last vector runs into the next row, which is written afterwards.
    x = k.input("x", hx.f32, (CHANNELS * PADDED,))
    mask = k.mask("mask", over=k.input("frames", hx.f32, (FRAMES,)))
    gamma, beta, alpha = (k.input(name, hx.f32, (CHANNELS,)) for name in ("gamma", "beta", "alpha"))
    y = k.output("y", hx.f32, ((CHANNELS - 1) * stride + PADDED,))
    views = [tensor.view((CHANNELS, PADDED), strides=(stride, 1)) for tensor in (x, y)]
    source, target = views if aligned else map(Unaligned.of, views)
    adain_snake_pass(k, source, target, Extent.of(mask), gains=gamma, shifts=beta, alphas=alpha)


def measure(stride: int, aligned: bool) -> tuple[int, int]:
    """The core cycles, and the number of `vmemu` executed."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(CHANNELS * PADDED, np.float32)
    inputs = {name: rng.standard_normal(CHANNELS, np.float32) for name in ("gamma", "beta", "alpha")}
    rows = np.arange(CHANNELS)[:, None] * stride + np.arange(FRAMES)
    library = strided.build(stride=stride, aligned=aligned)
    with Machine(profile=True) as machine, hx.load(library, machine=machine) as dsp:
        y = dsp(x=x, frames=np.zeros(FRAMES), **inputs)["y"]
        profile, cycles = dsp.last.profile, dsp.last.core_cycles
        assert profile is not None and cycles is not None
        counts = profile.packets.items()
        unaligned = sum(each.executions for at, each in counts if "vmemu" in str(machine.packet_at(at)))
    expected = adain_snake_reference(x[rows].astype(float), np.ones(FRAMES), **inputs)
    if ((difference := Difference.between(y[rows], expected)).snr_db or 0) < 110:
        raise SystemExit(f"stride {stride} is wrong: {difference}")
    return cycles, unaligned


def main() -> None:
    print("| Stride | Access | Cycles | Ratio | `vmemu` executed | Cycles without the guess | Ratio |")
    print("|---" * 7 + "|")
    least = None
    for stride, aligned in [(PADDED, True), (PADDED, False), (FRAMES, False)]:
        cycles, unaligned = measure(stride, aligned)
        least = least or cycles
        sure = cycles - GUESSED_CYCLES * unaligned
        cells = f"{cycles:,} | {cycles / least:.2f} | {unaligned:,} | {sure:,} | {sure / least:.2f}"
        print(f"| {stride} | `{'vmem' if aligned else 'vmemu'}` | {cells} |")


if __name__ == "__main__":
    main()
