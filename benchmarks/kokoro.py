"""The Kokoro kernels against C intrinsics at clang's best setting, in modelled cycles with memory charged.

Run it with `python -m benchmarks.kokoro [WORD...]`; words pick the rows that contain them. One thread unless
stated, all frames valid, both outputs checked. It exits with 1 if a kernel misses its required ratio.
"""

from __future__ import annotations

import functools
import shutil
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import hvxdsl as hx
from benchmarks.kokoro_baselines import compile_peer, peer_of, run_peer
from hvxdsl.kernels import SHIPPED
from hvxdsl.kernels.references import Array
from hvxdsl.lang.parameters import spell
from hvxdsl.verification import generate_inputs
from hvxdsl.verification.compare import Difference, Tolerance, expected_outputs


@dataclass
class Case:
    kernel: str
    shape: dict[str, Any] = field(default_factory=dict)
    required: float | None = None

    def __str__(self) -> str:
        return " ".join([self.kernel, *(f"{name}={spell(value)}" for name, value in self.shape.items())])


WIDE = {"in_channels": 256, "out_channels": 256, "frames": 1280}
UPSAMPLE_10 = {"in_channels": 512, "out_channels": 256, "frames": 112, "taps": 20, "stride": 10, "padding": 5}
DEPTHWISE = {"in_channels": 1090, "out_channels": 1090, "groups": 1090, "frames": 56}
DEPTHWISE |= {"taps": 3, "stride": 2, "padding": 1, "output_padding": 1}
CASES = [
    Case("adain_snake", required=1.3),
    Case("r0sub0", required=2.2),
    Case("conv1d", {"dilation": 1}, 1.15),
    Case("conv1d", {"dilation": 3}, 1.15),
    Case("conv1d", {"taps": 7, "dilation": 3}, 1.15),
    Case("conv1d", {"taps": 11, "dilation": 5}, 1.15),
    Case("conv1d", {"taps": 11, "dilation": 5, "method": "phases"}, 1.15),
    Case("conv1d", {"dilation": 3, "method": "direct"}),
    Case("conv1d", {"taps": 11, "dilation": 1}, 1.15),
    Case("conv1d", {**WIDE, "taps": 7, "dilation": 3}, 1.15),
    Case("conv1d", {**WIDE, "taps": 11, "dilation": 1}, 1.15),
    Case("conv_transpose1d", {"frames": 1120, "padding": 3}, 1.15),
    Case("conv_transpose1d", UPSAMPLE_10, 1.15),
    *(Case("conv_transpose1d", {**UPSAMPLE_10, "frames": n}, 1.15) for n in (32, 64, 128)),
    Case("conv_transpose1d", DEPTHWISE, 1.15),
    Case("r0sub0", {"threads": 2}),
    Case("r0sub0", {"threads": 4}, 3.2),
    Case("r0sub0", {"vtcm": 4}),
    Case("conv1d_w8a16", {"dilation": 1}, 2.0),
    Case("conv1d_w8a16", {"taps": 7, "dilation": 3}, 2.0),
]


@dataclass(frozen=True)
class Cost:
    cycles: int
    core_cycles: int


class Contest:
    """One shape, with the inputs and the reference that both sides must meet."""

    def __init__(self, case: Case) -> None:
        self.case = case
        kernel = SHIPPED[case.kernel]
        self.library = kernel.build(**case.shape)
        self.parameters = self.library.parameters
        self.inputs = generate_inputs(kernel, self.library)
        (self.variant,) = self.library.signature.variants
        assert kernel.declared_reference is not None
        expected = expected_outputs(kernel.declared_reference, self.variant, self.inputs, self.parameters)[
            "y"
        ]
        assert expected is not None
        self.expected = expected
        self.tolerance = Tolerance.of(kernel.declared_reference, self.variant.outputs[0], self.parameters)

    def ours(self) -> Cost:
        with hx.load(self.library) as dsp:
            self._check("the kernel", dsp(**self.inputs)["y"])
            assert dsp.last.cycles is not None and dsp.last.core_cycles is not None
            return Cost(dsp.last.cycles, dsp.last.core_cycles)

    def peer(self) -> tuple[str, Cost]:
        name = self.case.kernel
        if name == "conv1d_w8a16":
            return "our direct f32", Contest(Case("conv1d", {**self.case.shape, "method": "direct"})).ours()
        if "threads" in self.case.shape:
            return "our one thread", Contest(Case(name)).ours()
        clang = shutil.which("clang-22") or sys.exit("this benchmark needs clang-22")
        best = min(peer_of(name, self.parameters).settings, key=functools.partial(self._peer_cycles, clang))
        code = compile_peer(clang, name, self.parameters, best)
        result, y = run_peer(code, name, self.parameters, self.inputs, self.expected.shape)
        self._check("the peer", y)
        setting = " ".join(f"{knob}={value}" for knob, value in best.items())
        return setting, Cost(result.cycles, result.core_cycles)

    def _peer_cycles(self, clang: str, setting: dict[str, int]) -> float:
        if self.parameters.get("stride", 4) % setting.get("tile_o", 1):
            return np.inf
        code = compile_peer(clang, self.case.kernel, self.parameters, setting)
        return run_peer(code, self.case.kernel, self.parameters, self.inputs, self.expected.shape)[0].cycles

    def _check(self, who: str, output: Array) -> None:
        if not self.tolerance.admits(difference := Difference.between(output, self.expected)):
            raise SystemExit(f"{self.case}: {who} is wrong: {difference}")


def main(words: list[str]) -> int:
    print("| Kernel | Cycles | Core cycles | Peer's cycles | Its core cycles | Its setting | Faster by |")
    print("|---" * 7 + "|")
    missed = False
    for case in CASES:
        if not all(word in str(case).split() for word in words):
            continue
        contest = Contest(case)
        ours, (setting, theirs) = contest.ours(), contest.peer()
        ratio = theirs.cycles / ours.cycles
        missed |= ratio < (case.required or 0)
        counts = " | ".join(f"{cost.cycles:,} | {cost.core_cycles:,}" for cost in (ours, theirs))
        print(f"| {case} | {counts} | {setting} | {ratio:.2f}x |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
