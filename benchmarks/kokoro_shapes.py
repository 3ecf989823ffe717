"""Every shipped kernel at each of Kokoro's shapes, against the least time that its code could take.

Run it with `python -m benchmarks.kokoro_shapes [WORD...]`; words pick the rows that contain them. The bound
is the larger of the core cycles and the time to move the tensors once. It exits with 1 if any modelled time
is more than 15% over, which is bold.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace

import hvxdsl as hx
from benchmarks.kokoro import DEPTHWISE, UPSAMPLE_10, Case, Contest
from hvxdsl.sim import Chip

TAPS, DILATIONS = (3, 7, 11), (1, 3, 5)
MOST = 1.15


def cases(frames: int) -> Iterator[Case]:
    """The generator's last stage has `frames`, the one before it a sixth, and the decoder a sixtieth."""
    stages, short = {128: frames, 256: max(frames // 6, 1)}, max(frames // 60, 1)
    for channels, length in stages.items():
        for dtype in (hx.f32, hx.f16):
            yield Case("adain_snake", {"channels": channels, "frames": length, "dtype": dtype})
        yield Case("r0sub0", {"channels": channels, "frames": length})
        for taps in TAPS:
            yield Case("resblock", {"channels": channels, "frames": length, "taps": taps})
        for taps, dilation in itertools.product(TAPS, DILATIONS):
            shape = {"in_channels": channels, "out_channels": channels, "frames": length}
            shape |= {"taps": taps, "dilation": dilation}
            yield from (Case("conv1d", {**shape, "dtype": dtype}) for dtype in (hx.f32, hx.f16))
            yield Case("conv1d_w8a16", shape)
    yield Case("conv_transpose1d", {"frames": stages[256], "padding": 3})
    yield Case("conv_transpose1d", {**UPSAMPLE_10, "frames": short})
    yield Case("conv_transpose1d", {**DEPTHWISE, "frames": max(short // 2, 1)})
    yield Case("upsample_nearest", {"frames": max(short // 2, 1)})
    yield Case("upsample_nearest", {"frames": stages[256]})
    yield Case("linear_u8")


def moving_cycles(contest: Contest) -> int:
    chip, variant = Chip.load(), contest.variant
    read, written = (sum(tensor.nbytes for tensor in each) for each in (variant.inputs, variant.outputs))
    return round(read / chip.read_bandwidth + written / chip.write_bandwidth)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--frames", type=int, default=7681)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    print("| Kernel | Cycles | Core cycles | Moving once | Ratio |\n|---|---|---|---|---|")
    worst = 0.0
    for case in cases(arguments.frames):
        if not set(arguments.words) <= set(str(case).split()):
            continue
        contest = Contest(replace(case, shape={**case.shape, "threads": arguments.threads}))
        cost, moving = contest.ours(), moving_cycles(contest)
        ratio = cost.cycles / max(cost.core_cycles, moving)
        worst, mark = max(worst, ratio), "**" * (ratio > MOST)
        counts = f"{cost.cycles:,} | {cost.core_cycles:,} | {moving:,}"
        print(f"| {case} | {counts} | {mark}{ratio:.3f}{mark} |", flush=True)
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main())
