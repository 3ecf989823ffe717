"""Methods, state, weights and the worker pool."""

import subprocess

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.elf.shared import SharedObject
from hvxdsl.fastrpc import Buffer
from hvxdsl.sim import Machine
from hvxdsl.skel import abi
from tests.cli.running import hvx, refusal
from tests.oracles import ROOT, tool
from tests.skel.meter import GAIN, check_two_handles, crash, meter, push, read


@pytest.mark.parametrize("threads", [1, 4])
def test_each_handle_has_its_own_state(threads):
    library = meter(threads=threads)
    check_two_handles(lambda: hx.load(library))


def test_workers_start_once_and_end_at_close():
    with Machine() as machine:

        def alive():
            return [thread for thread in machine._processor.threads if not thread.done]

        with hx.load(meter(threads=4), machine=machine) as dsp:
            workers = alive()
            for _ in range(3):
                dsp["push"](x=np.ones((9, 77), int))
            assert len(workers) == 3 and alive() == workers
        assert not alive()


def test_no_memory_for_the_state_fails_the_open():
    with pytest.raises(hx.HvxError, match=r"status 2 .out of memory"):
        hx.load(meter(), machine=Machine(imports={"memalign": lambda call: 0}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (None, "k.weights is missing"),
        (lambda good: good[:-1], "is truncated: it has 511 bytes"),
        (lambda good: b"", "is truncated"),
        (lambda good: good + b"\0", "is too long"),
        (lambda good: good[:200] + b"?" + good[201:], "is damaged"),
        (lambda good: meter(bias=1).weights, "belongs to another build"),
        (lambda good: good[:4] + b"\2" + good[5:], "needs a newer hvxdsl"),
        (lambda good: b"PK" + good, "is no weights file"),
    ],
)
def test_bad_weights_fail_the_open(spoil, message, tmp_path):
    meter().save(tmp_path / "k.so")
    weights = tmp_path / "k.weights"
    weights.write_bytes(spoil(weights.read_bytes())) if spoil else weights.unlink()
    with pytest.raises(hx.HvxError, match=message):
        hx.load(tmp_path / "k.so")


def test_the_library_itself_refuses_other_weights_and_calls_without_any():
    with hx.load(meter()) as dsp:
        assert dsp.invoke(abi.BIND, [Buffer(meter(bias=1).weights)]) == 14
        assert dsp.invoke(abi.BIND, [Buffer(meter().weights[:-1])]) == 14
        skel, entry = dsp._transport.skel, dsp.signature.entry
        _, handle = skel.open(entry, "")
        call = dsp["read"].prepare()
        assert skel.invoke(entry, handle, call.scalars, call.buffers).value == 13


def test_a_failed_save_leaves_the_old_pair(tmp_path):
    meter().save(tmp_path / "k.so")
    old = (tmp_path / "k.so").read_bytes()
    (tmp_path / "k.weights").unlink()
    (tmp_path / "k.weights").mkdir()
    with pytest.raises(hx.HvxError, match=r"cannot write .*k\.weights"):
        meter(bias=1).save(tmp_path / "k.so")
    assert (tmp_path / "k.so").read_bytes() == old and len(list(tmp_path.iterdir())) == 2


def test_the_command_line_builds_and_calls_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernels = [f"{ROOT}/tests/skel/meter.py:{name}" for name in ("push", "read", "crash")]
    hvx("emit", *kernels, "--name", "meter", "-p", "bias=2", "-o", "k.so")
    assert SharedObject.read("k.so").code.content == meter(bias=2).code
    np.savez("in.npz", x=np.ones((2, 77), "i4"))
    assert "choose from push, read, crash" in refusal("run", "k.so", "in.npz", "-o", "out.npz")
    hvx("run", "k.so", "in.npz", "-o", "out.npz", "--method", "push")
    assert np.array_equal(np.load("out.npz")["y"], [GAIN + 2] * 2)
    hvx("check", "k.so")


@hx.kernel
def other_total(k):
    k.state("total", hx.f32, (77,))[0] = 0.0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hx.library("a", [read, read]), "two methods named read"),
        (lambda: hx.library("a", []), "1 to 27"),
        (lambda: hx.library("a", [push, read], bais=1), "bais"),
        (
            lambda: hx.library("a", [read, other_total]),
            r"the state total is f32 \[77\] here, but i32 \[77\] at",
        ),
        (lambda: meter().save("never.o"), "cannot be a .o"),
    ],
)
def test_a_mistake_is_refused(make, message):
    with pytest.raises(hx.HvxError, match=message):
        make()


@pytest.mark.parametrize("name", ["remote_handle64", "remote_handle", "hvxdsl", "rpcmem", "fastrpc"])
@pytest.mark.parametrize("kernel", [push, "plain"])
def test_a_name_that_the_host_api_has_gets_a_header_that_compiles_or_a_refusal(name, kernel, tmp_path):
    try:
        (crash if kernel == "plain" else kernel).renamed(name).build().save(tmp_path / "k.h")
    except hx.HvxError as error:
        assert "--name" in str(error)
    else:
        subprocess.run([tool("gcc"), "-Werror", "-fsyntax-only", "k.h"], cwd=tmp_path, check=True)
