"""Threads that share memory: races, and what they cost one another."""

from dataclasses import replace

import numpy as np
import pytest

from hvxdsl.sim import Chip, Machine
from tests.sim.guest import HVX, PROGRAMS, compile_library, fault

RACES = [
    "stores",
    "store, load",
    "load, store",
    "increments",
    "one byte",
    "unaligned",
    "by luck",
    "flag first",
]
ORDERED = ["interleaved bytes", "adjacent vectors", "semaphore", "flag", "spin lock"]
SPIN, STREAM, COMPUTE = range(len(RACES + ORDERED), len(RACES + ORDERED) + 3)
CHIP = replace(Chip.load(), thread_creation=0, wake=0, scalar_miss_latency=20)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(PROGRAMS / "races.c", tmp_path_factory.mktemp("c") / "races.so", "-O2", *HVX)


def share(library, job, threads=2, **options):
    return Machine(**options).load(library).call("share", job, np.zeros(128 * 4000, "u1"), threads)


@pytest.mark.parametrize("job", range(len(RACES)), ids=RACES)
def test_a_race_names_both_places(library, job):
    with fault("race", r"(?s)in a race .*\(work\+0x.*Thread \d \w+ the same byte in .*\(work\+0x"):
        share(library, job)
    share(library, job, check_races=False)


@pytest.mark.parametrize("chip", [None, CHIP], ids=["in turn", "at once"])
@pytest.mark.parametrize("job", range(len(ORDERED)), ids=ORDERED)
def test_what_is_ordered_or_apart_is_no_race(library, job, chip):
    assert share(library, len(RACES) + job, chip=chip).packets > 0


def test_spinning_for_a_thread_that_waits_for_memory_takes_no_core_cycles(library):
    alone, watched = (share(library, SPIN, threads, chip=CHIP, profile=True) for threads in (1, 2))
    assert alone.cycles > 5 * alone.core_cycles
    assert 0 < watched.cycles - alone.cycles < 300 and 0 < watched.core_cycles - alone.core_cycles < 300
    [spin] = (each for each in watched.profile.intervals if each.activity == "spin")
    assert spin.end - spin.start > 0.95 * alone.cycles


@pytest.mark.parametrize("threads", [1, 4])
def test_threads_share_the_bus(library, threads):
    assert share(library, STREAM, threads, chip=CHIP).cycles == pytest.approx(
        threads * 128_000 / 18.5, abs=1500
    )


@pytest.mark.parametrize(("threads", "cycles"), [(4, 100_000), (6, 150_000)])
def test_threads_share_four_hvx_contexts(library, threads, cycles):
    assert share(library, COMPUTE, threads, chip=CHIP).cycles == pytest.approx(cycles, rel=0.03)
