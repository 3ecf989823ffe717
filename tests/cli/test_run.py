import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest

from hvxdsl.elf.shared_writer import write_shared
from tests.cli.running import hvx, refusal
from tests.skel.bodies import doubling, ramp

RUN = ["run", "k.so", "in.npz", "-o", "out.npz"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    doubling().save("k.so")
    np.savez("in.npz", x=ramp())


def test_json_is_one_object_and_unused_arrays_get_a_note():
    np.savez("in.npz", x=np.asfortranarray(ramp(50), ">i8")[None], expected=ramp())
    result = hvx(*RUN, "--json")
    report = json.loads(result.stdout)
    assert list(report) == ["status", "packets", "cycles", "core_cycles"]
    assert report["status"] == 0 < report["packets"] < report["cycles"]
    assert "does not use 'expected'" in result.stderr
    assert np.array_equal(np.load("out.npz")["y"], 2 * ramp(50))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: np.savez("in.npz", z=ramp()), "twice is missing the input x (i32 [2, 77])"),
        (lambda: np.savez("in.npz"), "twice is missing the input x"),
        (lambda: np.savez("in.npz", x=ramp().T), "x has shape [77, 2]"),
        (lambda: np.savez("in.npz", x=ramp() / 2), "x has dtype float64"),
        (lambda: os.remove("in.npz"), "cannot read in.npz: No such file"),
        (lambda: os.truncate("in.npz", 300), "in.npz is truncated or corrupt"),
        (lambda: os.truncate("in.npz", 0), "in.npz is not an .npz file"),
        (lambda: (np.save("x", ramp()), os.replace("x.npy", "in.npz")), "a single .npy array"),
        (lambda: os.truncate("k.so", 5000), "k.so is truncated or corrupt"),
        (lambda: (os.remove("k.so"), os.mkdir("k.so")), "cannot read k.so: Is a directory"),
        (
            lambda: Path("k.so").write_bytes(write_shared(bytes(4), {}, soname="a", arch=73)),
            "not emitted by hvxdsl",
        ),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_output(spoil, message):
    spoil()
    assert message in refusal(*RUN)
    assert set(os.listdir()) <= {"k.so", "in.npz"}


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_or_is_interrupted_leaves_the_old_output_whole(failure, monkeypatch):
    def fail(descriptor):
        raise failure

    Path("out.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    result = hvx(*RUN, status=1)
    assert ("cannot write out.npz: No space left" in result.stderr) == isinstance(failure, OSError)
    assert Path("out.npz").read_bytes() == b"old"
    assert sorted(os.listdir()) == ["in.npz", "k.so", "out.npz"]


@pytest.mark.parametrize("arguments", [RUN[:2], [*RUN, "--device", "phone"], [*RUN, "--timeout", "0"]])
def test_wrong_usage_exits_with_2(arguments):
    assert "Usage:" in hvx(*arguments, status=2).stderr
