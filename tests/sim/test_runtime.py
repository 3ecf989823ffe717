"""C++ and POSIX code, against the same source built for the host."""

import ctypes
import subprocess

import numpy as np
import pytest

from hvxdsl.sim import Machine
from tests.oracles import tool
from tests.sim.guest import PROGRAMS, compile_library, fault

SOURCE = PROGRAMS / "runtime.cc"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "runtime.so"
    flags = ["--driver-mode=g++", "-w", "-shared", "-fPIC", "-Wl,-Bsymbolic"]
    subprocess.run([tool("clang-22"), *flags, SOURCE, "-o", path], check=True)
    library = ctypes.CDLL(path)
    results = {name: np.zeros(20, "i4") for name in ("casts", "jumps", "threads", "helpers")}
    for name, result in results.items():
        getattr(library, name)(ctypes.c_void_p(result.ctypes.data))
        assert result.any()
    return results


@pytest.fixture(scope="module", params=["so -O2", "o -O0", "o -Os -fPIC"])
def library(request, tmp_path_factory):
    suffix, *flags = request.param.split()
    return compile_library(SOURCE, tmp_path_factory.mktemp("cxx") / f"runtime.{suffix}", "-w", *flags)


def test_results_match_the_hosts(library, expected):
    module = Machine().load(library)
    for name, theirs in expected.items():
        ours = np.zeros_like(theirs)
        module.call(name, ours)
        assert ours.tolist() == theirs.tolist(), name


def test_unloading_destroys_a_modules_own_statics_in_reverse(library):
    log = []
    machine = Machine(log=log.append)
    used, unused = machine.load(library), machine.load(library)
    log.clear()
    used.call("make_a_static")
    used.call("make_a_static")
    machine.unload(unused)
    assert log == ["second", "first"]
    machine.unload(used)
    assert log[2:] == ["third", "second", "first"]


def test_a_library_that_could_throw_runs_until_it_does(library):
    module = Machine(log=len).load(library)
    assert module.call("refuse", 0).value == 5
    with fault("unsupported", r"throws an exception.*refuse\+"):
        module.call("refuse", 1)
