import re

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.probe import probe, probe_findings
from hvxdsl.kernels.probe_hmx import probe_hmx_findings, standalone_program
from hvxdsl.sim import Machine
from tests.cli.running import hvx
from tests.sim.guest import compile_library
from tests.sim.test_hmx import Unit


def test_a_phone_without_the_ieee_forms_passes_and_is_told_so():
    text = hvx("verify", "probe").stdout
    assert "IEEE forms: give zeros" in text
    assert "qfloat: matches" in text


def test_a_chip_with_the_ieee_forms_is_told_that_they_work():
    assert "IEEE forms: work" in hvx("verify", "probe", "--ieee-fp").stdout


def test_infinities_and_other_rounding_are_reported():
    a = np.array([1.5, 2.5], "f4")
    exact = np.stack([a + a, a * a])
    outputs = {"ieee": exact * np.array([1, np.inf], "f4"), "qfloat": exact}
    findings = probe_findings({"a": a, "b": a}, outputs, {"qfloat": np.nextafter(exact, 9)})
    assert findings["IEEE forms"].startswith("are wrong in 2 of 4")
    assert "differs from the simulator's model in 4 of 4" in findings["qfloat"]


def test_a_chip_that_rounds_one_result_differently_does_not_match(monkeypatch):
    def load(library, device="sim", *, machine=None, **_):
        session = hx.load(library, machine=machine or Machine(ieee_fp="zeros"))
        exact = session.invoke

        def invoke(scalars, buffers, **options):
            if (status := exact(scalars, buffers, **options)) == 0:
                next(buffer for buffer in buffers if buffer.name == "qfloat").bytes[40] ^= 1
            return status

        session.invoke = exact if machine else invoke
        return session

    monkeypatch.setattr("hvxdsl.verification.calls.load", load)
    receipt = hx.verify(probe, device="adb", repeats=0)
    assert receipt.passed
    assert "differs from the simulator's model in 1 of 2048" in receipt.findings["qfloat"]


def test_the_matrix_units_probe_passes_and_notices_one_bit():
    assert hvx("verify", "probe_hmx").stdout.count("matches the simulator's model") == 3
    ours = {"byte_c": np.zeros((2, 2, 16, 128), "u1"), "half_c": np.ones((2, 2, 16, 64), "f2")}
    theirs = {name: each.copy() for name, each in ours.items()}
    theirs["byte_c"][1, 0, 3, 3], theirs["half_c"][0, 0, 5, 5] = 2, 1 + 2**-10
    assert [each.partition(" units")[0] for each in probe_hmx_findings(theirs, ours).values()] == [
        "differs in 1 of 8192 results, by up to 2",
        "differs in 1 of 1024 results, by up to 1",
        "matches the simulator's model bit for bit",
    ]


def test_its_standalone_program_passes_here_and_fails_with_other_weights(tmp_path):
    """Its `main` is privileged, so it is compiled but not run."""
    program, unit = standalone_program(), Unit()
    for text, verdict in ((program, "PASS"), (program.replace("put(b, byte_b", "put(b, byte_a"), "FAIL")):
        (tmp_path / "probe.c").write_text(text)
        module = unit.machine.load(compile_library(tmp_path / "probe.c", tmp_path / "probe.o", "-O2"))
        unit.run(f"r1 = ##{module.symbol('probe')}; callr r1", start="nop")
        assert unit.guest.log[-1] == verdict


def test_rounding_by_a_magic_number_is_compared_with_ieee_and_with_the_model():
    assert re.search(r"magic number: misses .* \d{3} of 1024 cases, as in the", hvx("verify", "probe").stdout)
    a = np.array([-3.25, 0.75], "f4")
    exact, others = np.array([[12583036, 12583040], [-3, 1]], "f4"), {"ieee": a, "qfloat": a}
    findings = probe_findings(
        {"a": a, "b": a}, {**others, "magic": exact}, {**others, "magic": exact + a // 4}
    )
    assert findings["Rounding by a magic number"] == "works, and differs from the simulator's model in 1"
