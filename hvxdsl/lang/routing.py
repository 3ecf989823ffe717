"""Controls for the two permute networks, `vdelta` and `vrdelta`.

Each has a stage for each bit of a byte's position. In it, a byte whose control has that bit set takes the
value of the one whose position differs in the bit. `vdelta` starts at the highest, `vrdelta` at the lowest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hvxdsl.compiler.ir.nodes import VECTOR_BYTES

# An instruction, and its control bytes.
Pass = tuple[str, list[int]]


def route(sources: Sequence[int]) -> list[Pass] | None:
    """The passes that give each lane the lane `sources[lane]`. Only a pattern with repeats can have none."""
    for network in ("vdelta", "vrdelta"):
        if (control := network_control(network, sources)) is not None:
            return [(network, control)]
    if len(set(sources)) < len(sources):
        return None
    middles = _middles(sources)
    inward = [source for _, source in sorted(zip(middles, sources, strict=True))]
    first, second = network_control("vdelta", inward), network_control("vrdelta", middles)
    assert first is not None and second is not None
    return [("vdelta", first), ("vrdelta", second)]


def network_control(network: str, sources: Sequence[int]) -> list[int] | None:
    """The control for one pass, unless two lanes would need the same switch set differently."""
    lanes = len(sources)
    control = [0] * lanes
    for bit in (1 << each for each in range(lanes.bit_length() - 1)):
        settled = -bit if network == "vdelta" else 2 * bit - 1
        switches: dict[int, int] = {}
        for lane, source in enumerate(sources):
            place, crosses = lane & settled | source & ~settled, (lane ^ source) & bit
            if switches.setdefault(place, crosses) != crosses:
                return None
            control[place] |= crosses
    size = VECTOR_BYTES // lanes
    return [control[byte // size] * size for byte in range(VECTOR_BYTES)]


def _middles(sources: Sequence[int]) -> list[int]:
    """Where each lane's value lies between the two passes, which together are a Benes network."""
    lanes = range(len(sources))
    middles = [0] * len(sources)
    for bit in (1 << each for each in reversed(range(len(sources).bit_length() - 1))):
        # Two values that share a switch, going in or out, must take different halves. They form even cycles.
        rivals: dict[int, list[int]] = defaultdict(list)
        for ends in (sources, lanes):
            ordered = sorted(lanes, key=[middles[lane] | ends[lane] & bit - 1 for lane in lanes].__getitem__)
            for one, other in zip(ordered[::2], ordered[1::2], strict=True):
                rivals[one].append(other)
                rivals[other].append(one)
        for lane in lanes:
            while lane in rivals:
                upper = rivals.pop(lane)[0]
                middles[upper] |= bit
                lane = rivals.pop(upper)[1]
    return middles
