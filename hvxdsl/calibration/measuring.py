"""Times the loops on a device, and then fits each constant in turn by running its loop in the model."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from hvxdsl.calibration.fitting import fit
from hvxdsl.calibration.library import Reading, Timer
from hvxdsl.calibration.loops import CLOCK, CONTEXTS, EXPERIMENTS, HMX_EXPERIMENTS, Experiment, Loop
from hvxdsl.calibration.report import Calibration, Constant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import load
from hvxdsl.fastrpc.session import DEFAULT_TIMEOUT
from hvxdsl.fastrpc.transport import StatusError
from hvxdsl.sim import Chip, Machine
from hvxdsl.sim.timing.chip import RANGES, TIMER_MHZ, sm8550
from hvxdsl.skel import Options, abi

DEFAULT_ROUNDS = 7
# A loop also depends a little on constants that come after its own.
_MOST_PASSES = 4
# A value that is within this share of a loop's time stays as it is.
_TOLERANCE = 0.001


def calibrate(
    device: str = "sim",
    *,
    machine: Machine | None = None,
    power: str = "turbo",
    hmx: bool = False,
    rounds: int = DEFAULT_ROUNDS,
    timeout: float = DEFAULT_TIMEOUT,
) -> Calibration:
    """Each loop's time is the median of `rounds`. The other arguments are as for `hx.load` and a build."""
    Options(power=power)
    if not isinstance(rounds, int) or rounds < 1:
        raise HvxError(f"rounds is {rounds!r}, but must be 1 or more")
    experiments = EXPERIMENTS | (HMX_EXPERIMENTS if hmx else {})
    timed = [*(loop for each in experiments.values() for loop in each if loop), CLOCK, CONTEXTS]
    timer = Timer(timed, power, hmx)
    try:
        with load(timer.library, device, machine=machine, timeout=timeout) as dsp:
            readings, capabilities = timer.on_device(dsp, timed * rounds), dsp.capabilities
    except StatusError as error:
        if abi.plain_status(error.status) != abi.NO_HMX:
            raise
        result = calibrate(device, machine=machine, power=power, rounds=rounds, timeout=timeout)
        note = "The matrix unit was not granted: the chip has none, or another library holds it."
        return replace(
            result, constants=(*result.constants, Constant("hmx_units", 0)), notes=(note, *result.notes)
        )
    medians = {
        loop: Reading(*map(statistics.median_low, zip(*readings[index :: len(timed)], strict=True)))
        for index, loop in enumerate(timed)
    }
    clock_mhz, cycles, notes = _in_cycles(medians)
    read = {"clock_mhz": clock_mhz, "hvx_contexts": medians[CONTEXTS].cycles, "hmx_units": int(hmx) or None}
    known: dict[str, Any] = {n: v for n, v in read.items() if v and RANGES[n][0] <= v <= RANGES[n][1]}
    ran = {name: each for name, each in experiments.items() if all(cycles[loop] for loop in each if loop)}
    constants = [Constant(*each) for each in known.items()]
    constants += _fit_all(timer, replace(sm8550(), **known), ran, cycles)
    if missing := [name for name in RANGES if name not in known and name not in ran]:
        advice = "" if hmx else " The matrix unit's constants need --hmx."
        notes.append(f"These keep the SM8550's values: {', '.join(missing)}.{advice}")
    return Calibration(tuple(constants), capabilities.arch, capabilities.simulated, tuple(notes))


def _in_cycles(readings: Mapping[Loop, Reading]) -> tuple[float | None, dict[Loop, float], list[str]]:
    """The clock's rate, each loop's cycles, and any note on them."""
    cycles, ticks = readings[CLOCK]
    if not ticks:
        raise HvxError("the DSP's timer does not run, so nothing can be timed")
    if cycles:
        return round(TIMER_MHZ * cycles / ticks, 1), {loop: r.cycles for loop, r in readings.items()}, []
    assumed = sm8550().clock_mhz
    note = f"The firmware hides the cycle counter, so cycles are the timer's ticks at {assumed} MHz."
    return None, {loop: r.ticks * assumed / TIMER_MHZ for loop, r in readings.items()}, [note]


def _fit_all(
    timer: Timer, chip: Chip, experiments: Mapping[str, Experiment], measured: Mapping[Loop, float]
) -> list[Constant]:
    modelled = cache(timer.in_model)

    def net(time_of: Callable[[Loop], float], experiment: Experiment) -> float:
        return time_of(experiment.loop) - (time_of(experiment.baseline) if experiment.baseline else 0)

    def error(chip: Chip, name: str, value: Any) -> float:
        trial = partial(modelled, replace(chip, **{name: value}))
        return net(trial, experiments[name]) - net(measured.__getitem__, experiments[name])

    shipped = chip
    for _ in range(_MOST_PASSES):
        earlier = chip
        for name, experiment in experiments.items():
            tolerance = _TOLERANCE * measured[experiment.loop]
            best: Any = fit(name, getattr(chip, name), partial(error, chip, name), tolerance)
            chip = replace(chip, **{name: best})
        if chip == earlier:
            break
    return [
        Constant(
            name,
            getattr(chip, name),
            loop.unit,
            *(time / loop.units for time in (measured[loop], modelled(shipped, loop), modelled(chip, loop))),
        )
        for name, (loop, _) in experiments.items()
    ]
