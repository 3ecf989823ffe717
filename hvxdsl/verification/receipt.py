"""The record of one verification, as text for people and JSON for programs."""

from __future__ import annotations

import dataclasses
import json
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hvxdsl.elf.signature import ParameterValue
from hvxdsl.fastrpc.transport import Capabilities
from hvxdsl.lang.parameters import spell
from hvxdsl.skel import abi
from hvxdsl.verification.compare import Difference, Tolerance

VERSION = 1


@dataclass(frozen=True)
class Spread:
    median: float
    minimum: float
    maximum: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Spread:
        return cls(statistics.median(values), min(values), max(values), len(values))

    def describe(self, unit: str, digits: int = 0) -> str:
        median, low, high = (f"{value:,.{digits}f}" for value in (self.median, self.minimum, self.maximum))
        return f"{median} {unit} (median of {self.count}; {low} to {high})"


@dataclass(frozen=True)
class OutputCheck:
    """`reference` is None if the reference declines this output, and `simulator` on the simulator itself."""

    name: str
    reference: Difference | None
    tolerance: Tolerance
    simulator: Difference | None
    all_zeros: bool
    unwritten: int


@dataclass(frozen=True)
class Case:
    name: str
    geometry: tuple[int, ...]
    status: int
    guards_intact: bool
    packets: int | None
    modelled_cycles: int | None
    outputs: tuple[OutputCheck, ...]


@dataclass(frozen=True)
class Refusal:
    call: str
    status: int
    expected: int
    untouched: bool

    @property
    def passed(self) -> bool:
        return abi.plain_status(self.status) == self.expected and self.untouched


@dataclass(frozen=True)
class Times:
    """A cold call includes opening the library. Ticks are the DSP's own, around the kernel alone."""

    cold_ms: Spread
    warm_ms: Spread
    dsp_ticks: Spread
    modelled_cycles: int | None


@dataclass
class Receipt:
    """`passed` says whether there are no `failures`. `str` gives the text, and `to_json` the JSON."""

    kernel: str
    parameters: Mapping[str, ParameterValue]
    arch: str
    sha256: str
    device: str
    capabilities: Capabilities
    seed: int
    cases: list[Case] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    times: Times | None = None
    findings: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_json(self) -> str:
        return json.dumps(
            _finite({"version": VERSION, "passed": self.passed, **dataclasses.asdict(self)}), indent=2
        )

    def __str__(self) -> str:
        rows = [f"{label:<12}{text}" for label, text in self._rows()]
        return "\n".join([*rows, *(f"FAIL: {failure}" for failure in self.failures), *["PASS"] * self.passed])

    def _rows(self) -> Iterator[tuple[str, str]]:
        settings = [f"{name}={spell(value)}" for name, value in self.parameters.items()]
        yield "kernel", " ".join([self.kernel, *settings, f"for {self.arch}"])
        yield "sha256", self.sha256
        chip = self.capabilities
        vtcm = None if chip.vtcm_bytes is None else f"{chip.vtcm_bytes / 2**20:g} MiB"
        facts = {"arch": chip.arch, "HVX contexts": chip.hvx_contexts, "VTCM": vtcm}
        listed = ", ".join(f"{name} {'unknown' if value is None else value}" for name, value in facts.items())
        yield "device", f"{self.device}{' (simulated, not silicon)' if chip.simulated else ''}: {listed}"
        for case in self.cases:
            guards = "intact" if case.guards_intact else "DAMAGED"
            yield (
                "call",
                f"geometry {list(case.geometry)}, {case.name}: status {case.status}, guards {guards}",
            )
            if case.packets is not None:
                yield "", f"{case.packets:,} packets, {case.modelled_cycles:,} modelled cycles"
            for output in case.outputs:
                if output.reference is not None:
                    yield (
                        "",
                        f"{output.name} against the reference: {output.reference} (needs {output.tolerance})",
                    )
                if output.simulator is not None:
                    yield "", f"{output.name} against the simulator: {output.simulator}"
        for index, refusal in enumerate(self.refusals):
            yield "" if index else "refusals", f"{refusal.call}: status {refusal.status}"
        if times := self.times:
            yield "cold", times.cold_ms.describe("ms", 3)
            yield "warm", times.warm_ms.describe("ms", 3)
            cycles = (
                "" if times.modelled_cycles is None else f", beside {times.modelled_cycles:,} modelled cycles"
            )
            yield "on the DSP", times.dsp_ticks.describe("ticks of 19.2 MHz") + cycles
        for name, finding in self.findings.items():
            yield "finding", f"{name}: {finding}"


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
