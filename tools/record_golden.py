"""Records llvm-mc's answers in golden/, for tests without it: `python -m tools.record_golden`."""

from __future__ import annotations

import hashlib
import random

from hvxdsl.asm.reference import find_reference
from hvxdsl.isa import Target
from tools.differential import golden
from tools.differential.samples import (
    EVERYTHING,
    UNREADABLE,
    boundary_values,
    every_spelling,
    packet_of,
    random_packet,
)
from tools.differential.verdicts import compare, theirs

_PACKETS = 1500


def main() -> None:
    reference = find_reference("llvm-mc-22")

    def stamp(target: Target) -> str:
        return f"llvm-mc, {reference.version}, {' '.join(target.llvm_options)}"

    samples = {
        packet_of(spelling, *values): spelling.name
        for spelling in every_spelling()
        if spelling.name != UNREADABLE
        for values in boundary_values(spelling)
    }
    rows = []
    for (packet, name), verdict in zip(
        samples.items(), theirs(reference.path, list(samples), EVERYTHING), strict=True
    ):
        if isinstance(verdict, str):
            raise SystemExit(f"llvm-mc refuses {packet}: {verdict}")
        rows.append((name, packet, verdict.hex()))
    golden.write("forms.tsv", stamp(EVERYTHING), "form or alias, packet, bytes", rows)

    rng = random.Random(0)
    outcomes = compare(reference.path, [random_packet(rng, Target()) for _ in range(_PACKETS)], Target())
    answers = [
        (each.packet, each.theirs.hex() if isinstance(each.theirs, bytes) else golden.REFUSED)
        for each in outcomes
        if each.kind != "deliberate"
    ]
    golden.write("packets.tsv", stamp(Target()), "packet, bytes", answers)

    objects = {title: reference.assemble_text(text, Target()) for title, text in golden.cases().items()}
    digests = [(title, hashlib.sha256(content).hexdigest()) for title, content in objects.items()]
    golden.write(
        "objects.tsv", stamp(Target()), "title in tests/asm/programs/cases.s, SHA-256 of the object", digests
    )


if __name__ == "__main__":
    main()
