"""The examples against the same algorithms in C intrinsics, at clang's best setting.

Cycles are modelled with free memory, because the peers do not prefetch.
Run it with `python -m benchmarks.examples [NAME...]`. It exits with 1 if an example is slower than its peer,
or if the geometric mean is under 1.2.
"""

from __future__ import annotations

import runpy
import shutil
import statistics
import sys
from pathlib import Path

import hvxdsl as hx
from benchmarks import c_peers
from hvxdsl.fastrpc.marshal import Array
from hvxdsl.lang.kernel import Kernel
from hvxdsl.skel import Library
from hvxdsl.verification import generate_inputs
from hvxdsl.verification.compare import Difference, Tolerance, expected_outputs

EXAMPLES = Path(__file__).parent.parent / "examples"
REQUIRED_MEAN = 1.2
# Each example's own shape, and one with shorter rows that end inside a vector.
SHAPES: dict[str, list[dict[str, int]]] = {
    "softmax": [{}, {"rows": 64, "cols": 1000}],
    "layer_norm": [{}, {"rows": 64, "cols": 1000}],
    "gelu": [{}, {"rows": 64, "cols": 1000}],
    "matmul": [{}, {"rows": 50, "inner": 100, "cols": 300}],
    "blur": [{}, {"height": 64, "width": 1500}],
}


def example(name: str) -> Kernel:
    kernel: Kernel = runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]
    return kernel


class Contest:
    """One shape of one example, with the inputs and the reference that both sides must meet."""

    def __init__(self, name: str, shape: dict[str, int]) -> None:
        self.name = name
        kernel = example(name)
        self.library: Library = kernel.build(**shape)
        self.inputs = generate_inputs(kernel, self.library)
        (self.variant,) = self.library.signature.variants
        reference, parameters = kernel.declared_reference, self.library.parameters
        assert reference is not None
        (expected,) = expected_outputs(reference, self.variant, self.inputs, parameters).values()
        assert expected is not None
        self.expected = expected
        self.tolerance = Tolerance.of(reference, self.variant.outputs[0], parameters)

    def ours(self) -> int:
        with hx.load(self.library) as dsp:
            (output,) = dsp(**self.inputs).values()
            if not self._is_right(output) or dsp.last.core_cycles is None:
                raise SystemExit(f"{self.name} does not match its reference")
            return dsp.last.core_cycles

    def peer(self, clang: str, setting: dict[str, int]) -> int | None:
        """None if its output is wrong, as happens where clang 22 miscompiles a pipelined loop."""
        code = c_peers.compile_peer(clang, self.name, {**self.library.parameters, **setting})
        cycles, output = c_peers.run_peer(code, self.name, self.variant, self.inputs)
        if self._is_right(output):
            return cycles
        each = f"{cycles / output.size:.4g} cycles an element"
        print(f"Left out for a wrong output: {self.name}.c with {setting}, {each}", file=sys.stderr)
        return None

    def _is_right(self, output: Array) -> bool:
        return self.tolerance.admits(Difference.between(output, self.expected))


def main(names: list[str]) -> int:
    clang = shutil.which("clang-22") or sys.exit("this benchmark needs clang-22")
    print("| Example | Output | Cycles an element | clang's | Its best setting | Ratio |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for name in names or SHAPES:
        for shape in SHAPES[name]:
            contest = Contest(name, shape)
            ours, elements = contest.ours(), contest.expected.size
            timed = [(contest.peer(clang, setting), setting) for setting in c_peers.settings(name)]
            if not (right := [(cycles, setting) for cycles, setting in timed if cycles]):
                raise SystemExit(f"{name}.c is wrong at every setting")
            theirs, best = min(right, key=lambda row: row[0])
            ratios.append(theirs / ours)
            size = " x ".join(map(str, contest.expected.shape))
            setting = ", ".join(f"{knob} {value}" for knob, value in best.items())
            figures = f"{ours / elements:.4g} | {theirs / elements:.4g} | {setting} | {ratios[-1]:.2f}x"
            print(f"| {name} | {size} | {figures} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    return int(min(ratios) < 1 or mean < REQUIRED_MEAN)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
