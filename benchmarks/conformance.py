"""A much deeper comparison with QEMU, and with exact qfloat arithmetic, than the tests have time for.

Run as `python -m benchmarks.conformance [--seeds N] [--optimised]`.
Set HVXDSL_HOST_CPU to try another host.
"""

import click

from tests.oracles import tool
from tests.sim.semantics import cases, differential, packets, rig, test_vector_float


@click.command()
@click.option("--seeds", default=2, help="How many rounds of fresh instructions and states.")
@click.option("--first-seed", default=100)
@click.option("--optimised", is_flag=True, help="Check the optimising tier, which is slower to compile.")
def main(seeds: int, first_seed: int, optimised: bool) -> None:
    qemu = tool("qemu-hexagon-10")
    simulate = rig.simulate_optimised if optimised else rig.simulate
    totals = dict.fromkeys(("instructions", "packets", "states", "qfloat lanes", "differences"), 0)

    def compare(kind: str, batch: list[rig.Case]) -> None:
        found = differential.differences(qemu, batch, simulate)
        totals[kind] += len(batch)
        totals["states"] += sum(len(case.states) for case in batch)
        totals["differences"] += len(found)
        for line in found:
            click.echo(line)

    for seed in range(first_seed, first_seed + seeds):
        for forms in differential.form_batches():
            compare(
                "instructions",
                cases.form_cases(forms, seed, 1 if optimised else 8, 8 if forms[0].is_hvx else 64),
            )
        for vectors in (False, True):
            compare("packets", packets.packet_cases(seed, 200 if optimised else 3000, 8, vectors))
        for name in test_vector_float.named(r"\.qf\d+ = v(add|sub|mpy)"):
            test_vector_float.check_qfloat_arithmetic(name, seed, 8192)
            totals["qfloat lanes"] += 8192
    click.echo(", ".join(f"{count:,} {name}" for name, count in totals.items()))
    raise SystemExit(1 if totals["differences"] else 0)


if __name__ == "__main__":
    main()
