"""--device adb, with a stand-in adb that runs the real runner against the shim."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import hvxdsl as hx
from hvxdsl.fastrpc import native
from hvxdsl.sim import Chip
from tests.cli.running import hvx, refusal
from tests.oracles import tool
from tests.skel.bodies import doubling, ramp, twice
from tests.skel.meter import check_two_handles, meter

RUN = ["run", "k.so", "in.npz", "-o", "out.npz", "--device"]
NDK_VARIABLES = [
    "ANDROID_NDK_HOME",
    "ANDROID_NDK_ROOT",
    "ANDROID_NDK",
    "NDK_ROOT",
    "ANDROID_HOME",
    "ANDROID_SDK_ROOT",
]


@pytest.fixture
def phone(tmp_path, monkeypatch, shim_environment):
    """The stand-in's folder. Whatever a test does, nothing may be left on the device."""
    folder = tmp_path / "phone"
    (folder / "tmp").mkdir(parents=True)
    (folder / "devices").write_text("R5CW1\tdevice\n")
    stand_ins = {
        "PHONE": folder,
        "HVXDSL_ADB": Path(__file__).with_name("adb"),
        "HVXDSL_ANDROID_CC": tool("cc"),
    }
    for name, value in {**shim_environment, **stand_ins}.items():
        monkeypatch.setenv(name, str(value))
    for name in ["ANDROID_SERIAL", *NDK_VARIABLES]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    doubling().save("k.so")
    np.savez("in.npz", x=ramp())
    yield folder
    assert not list((folder / "tmp").iterdir())


def test_a_run_gives_the_result_and_names_stay_off_the_device(phone):
    name, serial = "a 'b' $(touch pwned); c.so", "emu;touch$IFS'pwned'"
    Path("k.so").rename(name)
    (phone / "devices").write_text(f"R5CW1\tdevice\n{serial}\tdevice\n")
    result = hvx("run", name, *RUN[2:], f"adb:{serial}", "--json")
    assert json.loads(result.stdout) == {"status": 0, "packets": None, "cycles": None, "core_cycles": None}
    assert np.array_equal(np.load("out.npz")["y"], 2 * ramp())
    _, *commands = (phone / "log").read_text().splitlines()
    assert all(command.startswith(f"-s {serial} ") and command.count("pwned") == 1 for command in commands)
    assert not list(phone.parent.rglob("pwned"))


def test_a_receipt_has_the_chip_the_refusals_and_twelve_times(phone):
    receipt = hx.verify(twice, doubling(9000), device="adb")
    assert receipt.passed
    assert (receipt.capabilities.arch, receipt.capabilities.simulated) == ("v73", True)
    assert [refusal.status for refusal in receipt.refusals] == [14, 14, 14, 14, 14, 20]
    assert receipt.times.cold_ms.count == receipt.times.warm_ms.count == 12
    # The entry misses on its arguments before it reads the timer.
    assert receipt.times.dsp_ticks.median == pytest.approx((receipt.times.modelled_cycles - 406) / 73, abs=2)


def test_a_receipt_fails_if_the_device_damages_a_guard(phone):
    damage = 'printf X | dd of="$3" bs=1 seek=$(($(wc -c <"$3") - 1)) conv=notrunc'
    pull = 'cp "$PHONE/tmp${2#/data/local/tmp}" "$3"'
    (phone / "before").write_text(
        f'if [ $1 = pull ]; then {pull}; [ $(wc -c <"$3") -lt 99 ] || {damage}; exit; fi'
    )
    assert "the guards of y were overwritten" in hx.verify(twice, doubling(), device="adb").failures
    assert "twice wrote outside y" in refusal(*RUN, "adb")


@pytest.mark.parametrize(
    ("devices", "device", "advice"),
    [
        ("", "adb", "no device is attached: plug one in"),
        (
            "A\tdevice\nB\tdevice\n",
            "adb",
            "several devices are attached (A, B): pick one with --device adb:SERIAL",
        ),
        ("A\tdevice\n", "adb:B", "no device 'B' is attached: pick one of A"),
        ("A\tunauthorized\n", "adb", "accept the USB debugging prompt"),
        ("A\tdevice\r\nB\toffline\r\n", "adb:B", "adb reconnect"),
    ],
)
def test_the_wrong_devices_get_advice(phone, devices, device, advice):
    (phone / "devices").write_text(devices)
    assert advice in refusal(*RUN, device)


@pytest.mark.parametrize(
    ("pattern", "action", "message"),
    [
        ("push*job", "echo no space left >&2; exit 1", "adb push failed with status 1: no space left"),
        ("*./runner*", "exec sleep 30", "adb shell timed out after 2 s"),
        ("*./runner*", "exit 142", "adb shell timed out"),
        ("pull*", 'printf short >"$3"; exit 0', "the result from the device is truncated"),
        ("push*.so", "exit 0", "cannot open k.so: status 0x80000406"),
    ],
)
def test_a_failure_cleans_up_and_writes_nothing(phone, pattern, action, message):
    (phone / "before").write_text(f'case "$*" in {pattern}) {action} ;; esac')
    assert message in hvx(*RUN, "adb", "--timeout", 2 if "sleep" in action else 60, status=1).stderr
    assert not Path("out.npz").exists()


def test_being_terminated_cleans_up(phone):
    (phone / "before").write_text('case "$*" in *./runner*) kill -TERM $PPID; exec sleep 30 ;; esac')
    assert "Aborted" in hvx(*RUN, "adb", status=1).stderr


def test_a_crash_on_the_dsp_is_the_json_status(phone):
    doubling(extra_vectors=1).save("k.so")
    assert json.loads(hvx(*RUN, "adb", "--json", status=1).stdout)["status"] == 0x8000040D
    assert not Path("out.npz").exists()


def test_no_adb_and_no_ndk_each_say_what_to_do(phone, monkeypatch):
    monkeypatch.delenv("HVXDSL_ANDROID_CC")
    monkeypatch.setenv("HOME", str(phone))
    assert "set ANDROID_NDK_HOME" in refusal(*RUN, "adb")
    monkeypatch.setenv("HVXDSL_ADB", str(phone / "absent"))
    assert "install Android's platform-tools" in refusal(*RUN, "adb")


def test_the_ndks_oldest_compiler_builds_a_runner_that_works_on_aarch64(phone, monkeypatch):
    folder = phone / "my sdk" / "ndk" / "27.0.1" / "toolchains" / "llvm" / "prebuilt" / "linux-x86_64" / "bin"
    folder.mkdir(parents=True)
    for level, program in ((21, tool("aarch64-linux-gnu-gcc")), (100, "false")):
        compiler = folder / f"aarch64-linux-android{level}-clang"
        compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n')
        compiler.chmod(0o755)
    monkeypatch.delenv("HVXDSL_ANDROID_CC")
    monkeypatch.setenv("ANDROID_HOME", str(phone / "my sdk"))
    monkeypatch.setenv("HVXDSL_CACHE", str(phone / "cache"))
    with native.build_runner().open("rb") as file:
        assert [ELFFile(file)[field] for field in ("e_machine", "e_type")] == ["EM_AARCH64", "ET_DYN"]

    monkeypatch.setenv("CC", tool("aarch64-linux-gnu-gcc"))
    search = f"LD_LIBRARY_PATH={native.build_shim().parent}"
    emulator = shlex.join([tool("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-E", search])
    (phone / "before").write_text(
        f'case "$2" in *./runner*) set -- shell "${{2%./runner*}}{emulator} runner job result" ;; esac'
    )
    hvx(*RUN, "adb")
    assert np.array_equal(np.load("out.npz")["y"], 2 * ramp())


def test_a_session_keeps_its_handle_and_sends_its_weights_once(phone):
    library = meter(threads=2)
    check_two_handles(lambda: hx.load(library, "adb"))
    assert (phone / "log").read_text().count("/weights\n") == 3


def test_a_library_that_is_too_new_for_the_chip_is_not_opened(phone, monkeypatch, capfd):
    monkeypatch.setenv("HVXDSL_SHIM_ARCH", "69")
    (phone / "before").write_text('case "$*" in push*.so) exit 0 ;; esac')
    assert "built for v73, but the device's DSP is v69" in hvx(*RUN, "adb", status=1).stderr
    assert "search path" not in capfd.readouterr().err


def test_a_failed_open_shows_what_logcat_says(phone):
    log = "I wifi: on\\nE adsprpc: dlopen failed: undefined symbol frob\\n"
    (phone / "before").write_text(f'case "$*" in push*.so) exit 0 ;; logcat*) printf "{log}"; exit 0 ;; esac')
    printed = hvx(*RUN, "adb", status=1).stderr
    assert "undefined symbol frob" in printed and "wifi" not in printed


def test_a_calibration_finds_the_stand_ins_chip(phone):
    hvx("calibrate", "--device", "adb", "--rounds", 1)
    assert Chip.load("chip.ini") == Chip.load()
