"""Cache misses of the convolutions at each of Kokoro's shapes, as a multiple of moving the tensors once.

Run it with `python -m benchmarks.kokoro_traffic`. The measure is that of `benchmarks.kokoro`. Each cell has
millions of modelled cycles, then the traffic. It exits with 1 if any traffic is over 2, which is bold.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import hvxdsl as hx
from benchmarks.kokoro import MOST_TRAFFIC, UPSAMPLE_10, Case, Contest

TAPS, DILATIONS = (3, 7, 11), (1, 3, 5)
Row = tuple[str, list[Case]]


def convolutions(frames: dict[int, int]) -> Iterator[Row]:
    for channels, taps, dilation in itertools.product(frames, TAPS, DILATIONS):
        shape = {"in_channels": channels, "out_channels": channels, "frames": frames[channels]}
        shape |= {"taps": taps, "dilation": dilation}
        between = 0 if dilation == 1 else 2
        floats = [Case("conv1d", {**shape, "dtype": dtype}, between=between) for dtype in (hx.f32, hx.f16)]
        yield f"{channels} | {taps} | {dilation}", [*floats, Case("conv1d_w8a16", shape)]


def others(frames: dict[int, int]) -> Iterator[Row]:
    for channels, taps in itertools.product(frames, TAPS):
        shape = {"channels": channels, "frames": frames[channels], "taps": taps}
        yield f"`resblock`, {channels} channels, {taps} taps", [Case("resblock", shape, between=15)]
    for name, shape in [
        ("256 to 128, stride 6", {"frames": frames[256], "padding": 3}),
        ("512 to 256, stride 10", {**UPSAMPLE_10, "frames": max(frames[256] // 10, 1)}),
    ]:
        yield f"`conv_transpose1d`, {name}", [Case("conv_transpose1d", shape, between=1)]


def print_table(headings: list[str], rows: Iterator[Row], threads: int) -> float:
    """It returns the worst traffic."""
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    worst = 0.0
    for title, cases in rows:
        cells = [title]
        for case in cases:
            contest = Contest(replace(case, shape={**case.shape, "threads": threads}))
            cost = contest.ours()
            ratio = cost.miss_bytes / contest.tensor_bytes
            worst = max(worst, ratio)
            cells += [
                f"{cost.cycles / 1e6:.1f}",
                f"**{ratio:.2f}**" if ratio > MOST_TRAFFIC else f"{ratio:.2f}",
            ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=7681, help="of 128 channels; 256 have a sixth as many")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-renewals", action="store_true", help="to see what the figures owe to them")
    arguments = parser.parse_args()
    if arguments.no_renewals:
        mock.patch("hvxdsl.ops.conv.nest._Passage._renew").start()
    frames, threads = {128: arguments.frames, 256: max(arguments.frames // 6, 1)}, arguments.threads
    types = [heading for name in ("f32", "f16", "w8a16") for heading in (name, "Missed / once")]
    worst = max(
        print_table(["Channels", "Taps", "Dilation", *types], convolutions(frames), threads),
        print_table(["Kernel", "Cycles", "Missed / once"], others(frames), threads),
    )
    return int(worst > MOST_TRAFFIC)


if __name__ == "__main__":
    sys.exit(main())
