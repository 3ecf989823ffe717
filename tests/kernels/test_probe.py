import numpy as np

from hvxdsl.kernels.probe import probe_findings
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
