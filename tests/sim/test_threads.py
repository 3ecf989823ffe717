"""Threads, and their critical path on the modelled clock."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from hvxdsl import sim
from tests.sim.guest import PROGRAMS, compile_library, fault, has_regions

ALONE, IN_TURN, ATOMICALLY, RECURSE = range(4)
FREE_THREADS = replace(sim.Chip.load(), thread_creation=0, wake=0, import_call=0, scalar_miss_latency=20)
Machine = partial(sim.Machine, chip=FREE_THREADS)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(PROGRAMS / "threads.c", tmp_path_factory.mktemp("c") / "threads.so", "-O2")


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_cycles_are_the_critical_path_and_packets_the_sum(library, threads):
    module = Machine().load(library)
    parallel, serial = (module.call("fork_join", job, threads, 100_000) for job in (ALONE, IN_TURN))
    assert 100_000 < parallel.cycles < 100_500
    assert 0 < parallel.packets - threads * 100_000 < 500
    assert serial.value == threads and 0 < serial.cycles - threads * 100_000 < 1000


def test_creating_and_waking_threads_takes_time(library):
    free, dear = (
        Machine(chip=replace(FREE_THREADS, thread_creation=creation, wake=wake))
        .load(library)
        .call("fork_join", ALONE, 3, 100_000)
        for creation, wake in ((0, 0), (5000, 700))
    )
    assert dear.cycles - free.cycles == pytest.approx(3 * 5000 + 700, abs=50)
    assert dear.core_cycles - free.core_cycles == pytest.approx(3 * 5000 + 700, abs=50)


def test_atomics_lose_no_update(library):
    assert Machine().load(library).call("fork_join", ATOMICALLY, 4, 20_000).value == 80_000


@pytest.mark.parametrize("limit", [0, 1, 3])
def test_thread_creation_can_be_made_to_fail(library, limit):
    result = Machine(thread_limit=limit).load(library).call("fork_join", IN_TURN, 4, 10_000)
    assert divmod(result.value, 1_000_000) == (4 - limit, limit)


def test_a_waiter_goes_on_when_it_is_woken(library):
    times = np.zeros(3, "u4")
    Machine().load(library).call("hand_over", 100_000, times)
    assert times.tolist() == pytest.approx([100_000, 200_000, 300_000], abs=2000)


def test_joining_a_thread_that_has_ended_gives_30(library):
    module = Machine().load(library)
    assert module.call("join_after", 10, 1000).value64 == 77 << 32
    assert module.call("join_after", 10_000, 10).value64 == 30


def test_a_worker_that_overflows_into_its_neighbours_stack_is_caught(library):
    module = Machine().load(library)
    module.call("fork_join", RECURSE, 1, 5)
    with fault("stack-overflow"):
        module.call("fork_join", RECURSE, 1, 9)
    assert module.call("fork_join", IN_TURN, 2, 5).value == 2


def test_a_deadlock_is_reported(library):
    module = Machine().load(library)
    with fault("deadlock", r"waits in qurt_mutex_lock.*lock_twice\+"):
        module.call("lock_twice")
    assert module.call("fork_join", IN_TURN, 2, 5).value == 2


def test_threads_share_translated_code(library):
    machine = Machine()
    module = machine.load(library)
    short, long = (module.call("fork_join", ALONE, 4, trips) for trips in (100_000, 3_100_000))
    assert has_regions(machine)
    assert (long.cycles - short.cycles, long.packets - short.packets) == (3_000_000, 12_000_000)
    assert module.call("fork_join", ATOMICALLY, 4, 400_000).value == 1_600_000


@pytest.mark.parametrize("kind", range(3), ids=["mutex", "semaphore", "futex"])
def test_waiters_go_on_by_priority_and_then_in_the_order_they_came(library, kind):
    order = np.zeros(4, [("name", "S4"), ("priority", "u4")])
    result = Machine().load(library).call("queue_up", kind, np.array([120, 120, 70, 120], "u4"), order)
    assert order.tolist() == [(b"w2-", 70), (b"w1-", 120), (b"w3-", 120), (b"w0-", 121)]
    assert result.value == 192
