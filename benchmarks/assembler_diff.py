"""Our bytes and verdicts for random packets against llvm-mc's: `python -m benchmarks.assembler_diff`."""

from __future__ import annotations

import argparse
import random
import sys
from collections import Counter
from dataclasses import replace
from itertools import cycle

from hvxdsl.asm.reference import find_reference
from hvxdsl.isa import ARCHITECTURES
from tools.differential.samples import EVERYTHING, random_packet
from tools.differential.verdicts import CRASH, compare

_BATCH = 5000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packets", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    reference, rng = find_reference(), random.Random(arguments.seed)
    print(f"Peer: {reference}. Batches of {_BATCH:,} take the architectures in turn.")
    counts: Counter[str] = Counter()
    for start, arch in zip(range(0, arguments.packets, _BATCH), cycle(ARCHITECTURES)):
        target = replace(EVERYTHING, arch=arch)
        packets = [random_packet(rng, target) for _ in range(min(_BATCH, arguments.packets - start))]
        for outcome in compare(reference.path, packets, target):
            counts[
                "we refuse, it crashes"
                if (outcome.kind, outcome.theirs) == ("both refuse", CRASH)
                else outcome.kind
            ] += 1
            if outcome.kind == "different":
                print(f"{target}: {outcome}")
    for kind in ("same bytes", "both refuse", "we refuse, it crashes", "deliberate", "different"):
        print(f"{counts[kind]:>9,} {kind}")
    return 1 if counts["different"] else 0


if __name__ == "__main__":
    sys.exit(main())
