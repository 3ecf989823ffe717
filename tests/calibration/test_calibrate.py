"""The simulator stands for a phone whose constants are known, and the calibration must find them."""

from dataclasses import asdict, replace

import pytest

from hvxdsl.calibration import calibrate, measuring
from hvxdsl.calibration.fitting import fit
from hvxdsl.calibration.library import Reading, Timer
from hvxdsl.calibration.loops import CLOCK, EXPERIMENTS, HMX_EXPERIMENTS
from hvxdsl.sim import Chip, Machine
from tests.cli.running import hvx

CHANGED = """[guessed]
clock_mhz = 998.4
vector_issue = 3
full_packet = 1
qfloat_latency = 2
unaligned_access = 5
extract_latency = 31
vector_queue = 11
misprediction = 9
loop_set_up = 2
straddling_target = 3
l2_kib = 512
l2_ways = 4
miss_latency = 250
scalar_miss_latency = 333
read_bandwidth = 12.5
write_bandwidth = 6.1
prefetch_queue = 5
dma_bandwidth = 40.0
dma_latency = 700
gather_interval = 7
gather_latency = 60
scatter_latency = 22
import_call = 55
memcpy_line = 90
wake = 3000
thread_creation = 50000
hvx_contexts = 2
hmx_f16 = 20.0
hmx_u8 = 9.0
hmx_u8_deep = 14.0
hmx_store = 40
hmx_lock = 250
"""


def test_every_changed_constant_is_recovered(tmp_path, monkeypatch):
    (tmp_path / "phone.ini").write_text(CHANGED)
    usual, changed = asdict(Chip.load()), asdict(Chip.load(tmp_path / "phone.ini"))
    assert [name for name in usual if usual[name] == changed[name]] == ["hmx_units"]
    monkeypatch.setenv("HVXDSL_CHIP", str(tmp_path / "phone.ini"))
    table = hvx("calibrate", "--hmx", "--rounds", 1, "-o", tmp_path / "found.ini").stdout
    monkeypatch.delenv("HVXDSL_CHIP")
    assert asdict(Chip.load(tmp_path / "found.ini")) == pytest.approx(changed, rel=0.01)
    assert "not measurements of a phone" in table and "No value" not in table
    assert next(row for row in table.splitlines() if "vector_issue" in row).split()[1:6] == [
        *("2", "3", "3.0", "2.0", "3.0")
    ]


def test_what_a_chip_lacks_is_said_and_the_rest_is_measured():
    machine = Machine(chip=replace(Chip.load(), hmx_units=0), thread_limit=0)
    result = calibrate(machine=machine, hmx=True, rounds=1)
    assert result.chip == machine.chip
    assert "not granted" in result.notes[0] and "wake, thread_creation, hmx_" in result.notes[1]
    assert "wake" not in result.chip_file().partition("[measured]")[2]


def test_without_a_cycle_counter_the_timer_serves():
    loop = EXPERIMENTS["wake"].loop
    rate, cycles, (note,) = measuring._in_cycles({CLOCK: Reading(0, 5000), loop: Reading(0, 100)})
    assert rate is None and cycles[loop] == pytest.approx(7300) and "hides the cycle counter" in note


@pytest.mark.parametrize(
    ("name", "start", "error", "best"),
    [
        ("wake", 1400, lambda x: 3 * x - 100_000.4, 33_333),
        ("read_bandwidth", 18.5, lambda x: 1000 / x - 130, 7.7),
        ("vector_queue", 16, lambda x: 400 / x + 1, 64),
        ("l2_ways", 8, lambda x: 0.5, 8),
    ],
    ids=["steep", "falling", "out of range", "no effect"],
)
def test_a_fit_gives_the_nearest_value(name, start, error, best):
    assert fit(name, start, error, 0) == best


@pytest.mark.parametrize("with_hmx", [False, True])
def test_a_phone_would_load_the_library(tmp_path, with_hmx):
    experiments = EXPERIMENTS | (HMX_EXPERIMENTS if with_hmx else {})
    timer = Timer([loop for each in experiments.values() for loop in each if loop], "turbo", with_hmx)
    (tmp_path / "libcalibrate_skel.so").write_bytes(timer.library)
    hvx("check", tmp_path / "libcalibrate_skel.so", *["--hmx"] * with_hmx)
