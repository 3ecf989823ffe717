"""Cache misses of the convolutions at each of Kokoro's shapes, as a multiple of moving the tensors once.

Run it with `python -m benchmarks.kokoro_traffic`. The measure is that of `benchmarks.kokoro`.
"""

from __future__ import annotations

import itertools

from benchmarks.kokoro import WIDE, Case, Contest


def cells(case: Case) -> str:
    contest = Contest(case)
    cost = contest.ours()
    return f"{cost.cycles / 1e6:.1f} | {cost.miss_bytes / contest.tensor_bytes:.2f}"


def main() -> None:
    print("| Channels | Taps | Dilation | Default | Missed / once | `frugal` | Missed / once ", end="")
    print("| w8a16 | Missed / once |\n" + "|---" * 9 + "|")
    for channels, taps, dilation in itertools.product((128, 256), (3, 7, 11), (1, 3, 5)):
        shape = {**(WIDE if channels == 256 else {}), "taps": taps, "dilation": dilation}
        between = 0 if dilation == 1 else 2
        cases = [
            Case("conv1d", shape, between=between),
            Case("conv1d", {**shape, "method": "frugal"}, between=between),
            Case("conv1d_w8a16", shape),
        ]
        print(f"| {channels} | {taps} | {dilation} | {' | '.join(map(cells, cases))} |", flush=True)


if __name__ == "__main__":
    main()
