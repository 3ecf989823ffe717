"""--device local, with the shim standing in for the machine's libcdsprpc.so."""

import json
import subprocess
import sys

import numpy as np

from tests.cli.running import refusal
from tests.oracles import ROOT
from tests.sim.guest import PROGRAMS, compile_library
from tests.skel.bodies import doubling, ramp

# The host library is loaded once in a process, so the session runs in one of its own.
SESSION = """
import json
import numpy as np
import hvxdsl as hx
from hvxdsl.encoders import hvx
from hvxdsl.fastrpc import Buffer
from tests.skel.bodies import doubling, ramp, twice

with hx.load(doubling(), "local") as first, hx.load(doubling(operation=hvx.Vw_vmax_VwVw), "local") as second:
    assert np.array_equal(first(x=ramp(40))["y"], 2 * ramp(40))
    assert np.array_equal(second(x=ramp())["y"], ramp())
    call = first.prepare(x=ramp())
    for spoilt in (Buffer(768, misalign=4), Buffer(768, null=True), Buffer(767)):
        assert first.invoke(call.scalars, [*call.buffers[:-1], spoilt]) == 14 and spoilt.untouched
with hx.load(doubling(extra_vectors=1), "local") as dsp:
    assert dsp.invoke(call.scalars, call.buffers) == dsp.invoke(call.scalars, call.buffers) == 0x8000040D
libraries = doubling(), doubling(extra_vectors=-1)
print(json.dumps([json.loads(hx.verify(twice, library, device="local").to_json()) for library in libraries]))
"""


def test_sessions_and_receipts_through_the_host_library(shim_environment):
    done = subprocess.run(
        [sys.executable, "-c", SESSION], cwd=ROOT, env=shim_environment, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    good, gapped = json.loads(done.stdout)
    assert good["passed"]
    assert good["capabilities"] == {
        "hvx_contexts": 4,
        "vtcm_bytes": 8388608,
        "arch": "v73",
        "simulated": True,
    }
    assert good["cases"][-1]["outputs"][0]["simulator"]["differing"] == 0
    for name in ("cold_ms", "warm_ms", "dsp_ticks"):
        spread = good["times"][name]
        assert spread["count"] == 12
        assert 0 < spread["minimum"] <= spread["median"] <= spread["maximum"]
    assert "left 13 of the 154 elements of y unwritten" in gapped["failures"][0]


def test_a_machine_without_the_host_library_gets_advice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HVXDSL_CDSPRPC", "ADSP_LIBRARY_PATH", "DSP_LIBRARY_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    doubling().save("k.so")
    np.savez("in.npz", x=ramp())
    assert "use --device sim or adb" in refusal("run", "k.so", "in.npz", "-o", "out.npz", "--device", "local")


PROGRAM_SESSION = """
import pytest
import hvxdsl as hx
from tests.skel.bodies import doubling, ramp
from tests.skel.meter import check_two_handles, meter

library = meter(threads=2)
with hx.load(doubling(), "local") as stateless, hx.load(library, "local") as bystander:
    check_two_handles(lambda: hx.load(library, "local"))
    assert (stateless(x=ramp())["y"] == 2 * ramp()).all()
    with pytest.raises(hx.HvxError, match="died"):
        bystander["read"]()
with pytest.raises(hx.HvxError, match="built for v75, but the device's DSP is v73"):
    hx.load(meter(target="v75"), "local")
"""


def test_programs_keep_their_handles_until_the_process_dies(shim_environment):
    subprocess.run([sys.executable, "-c", PROGRAM_SESSION], cwd=ROOT, env=shim_environment, check=True)


FOREIGN_SESSION = """
import sys
import numpy as np
import hvxdsl as hx
from hvxdsl.fastrpc import Buffer

words = np.arange(32 * 400, dtype="u4")
buffers = [Buffer(words), Buffer(words.nbytes), Buffer(8)]
with hx.load(sys.argv[1], "local") as dsp:
    assert dsp.invoke(0x02010200, buffers) == 0
assert np.array_equal(buffers[1].bytes.view("u4"), 2 * words)
"""


def test_a_c_skel_with_imports_and_threads_runs_behind_the_c_shim(shim_environment, tmp_path):
    path = compile_library(PROGRAMS / "skel.c", tmp_path / "libdoubler_skel.so", "-O2")
    subprocess.run([sys.executable, "-c", FOREIGN_SESSION, path], env=shim_environment, check=True)
