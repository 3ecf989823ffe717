import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.probe import probe, probe_findings
from hvxdsl.sim import Machine
from tests.cli.running import hvx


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
