"""The decoder, from Python and from C, against NumPy without a cache."""

import os
import runpy
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.fastrpc import StatusError
from hvxdsl.fastrpc.shim import Shim
from hvxdsl.sim import Machine
from tests.kernels.support import snr
from tests.oracles import ROOT, tool

decoder = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "decoder.py")))
CONTEXT = 40


@pytest.fixture(scope="module")
def library():
    return hx.library("decoder", [decoder.step, decoder.reset], context=CONTEXT, threads=2)


def test_two_handles_follow_numpy_until_the_cache_is_full(library):
    assert [each.name for each in library.signature.routines].count("layer") == 1
    texts = np.random.default_rng(0).integers(256, size=(2, CONTEXT)).tolist()
    with Machine() as machine, hx.load(library, machine=machine) as a, hx.load(library, machine=machine) as b:
        for at in range(CONTEXT):
            for dsp, text in zip((a, b), texts, strict=True):
                logits = dsp["step"](token=text[at])["logits"]
                assert snr(logits, decoder.logits_in_numpy(text[: at + 1], CONTEXT)) > 110
        with pytest.raises(StatusError, match=r"length is 41, but must be 1\.\.40"):
            a["step"](token=0)
        a["reset"]()
        assert snr(a["step"](token=5)["logits"], decoder.logits_in_numpy([5], CONTEXT)) > 110


def test_the_c_client_gives_numpys_tokens_and_refuses_bad_weights(library, tmp_path):
    for name in ("libdecoder_skel.so", "decoder.h"):
        library.save(tmp_path / name)
    with Shim() as shim:

        def run(*command):
            environment = shim.environment({"PATH": os.environ["PATH"]})
            return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

        built = run(
            tool("cc"), "-Wall", "-Wextra", "-Werror", "-I.", ROOT / "examples" / "decoder.c", "-lcdsprpc"
        )
        assert built.stderr == ""
        expected = [
            decoder.generate(lambda text: decoder.logits_in_numpy(text, CONTEXT), n, 12) for n in (1, 2)
        ]
        assert [[*map(int, line.split())] for line in run("./a.out").stdout.splitlines()] == expected
        good = library.weights
        spoilt = {
            "truncated": good[:-1],
            "damaged": good[:-1] + b"\1",
            "another build": good[:20] + bytes(9) + good[29:],
        }
        for problem, content in spoilt.items():
            (tmp_path / "bad").write_bytes(content)
            assert problem in run("./a.out", "bad").stderr
        assert "missing" in run("./a.out", "absent").stderr
