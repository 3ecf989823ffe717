"""Each check of a verification catches the fault that is planted for it."""

import hashlib
import json

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.encoders import hvx
from hvxdsl.skel import entry
from hvxdsl.verification.compare import Difference, Tolerance
from tests.skel.bodies import doubling, ramp, twice


def test_a_good_library_passes_at_every_capacity():
    library = doubling(33, 77)
    receipt = json.loads(hx.verify(twice, library, repeats=3).to_json())
    assert (receipt["version"], receipt["passed"], receipt["failures"]) == (1, True, [])
    assert receipt["sha256"] == hashlib.sha256(bytes(library)).hexdigest()
    assert [case["geometry"] for case in receipt["cases"]] == [[33, 2], [33, 2], [77, 2], [77, 2]]
    assert receipt["times"]["warm_ms"]["count"] == 3


def test_given_inputs_may_be_short():
    receipt = hx.verify(twice, doubling(), inputs={"x": ramp(9)})
    assert receipt.passed
    assert [case.name for case in receipt.cases] == ["given inputs"]


def test_a_sample_may_be_short_too():
    kernel = twice.renamed("twice")
    kernel.sample(lambda frames: {"x": ramp(frames - 40)})
    receipt = hx.verify(kernel, doubling())
    assert receipt.passed
    assert [case.name for case in receipt.cases] == ["a mask with holes", "all frames valid"]


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ({"operation": hvx.Vw_vsub_VwVw}, "y is all zeros"),
        ({"operation": hvx.Vw_vadd_VwVw_sat}, "y differs from the reference"),
        ({"extra_vectors": -1}, "left 13 of the 154 elements of y unwritten"),
    ],
)
def test_a_wrong_output_fails(fault, failure):
    receipt = hx.verify(twice, doubling(**fault))
    assert not receipt.passed
    assert failure in str(receipt)
    assert "PASS" not in str(receipt)


def test_zeros_that_match_the_reference_prove_nothing():
    assert "all zeros" in hx.verify(twice, doubling(), inputs={"x": 0 * ramp()}).failures[0]


def test_entry_code_that_lets_a_bad_call_through_fails(monkeypatch):
    check = entry.Entry._check_buffer
    monkeypatch.setattr(
        entry.Entry, "_check_buffer", lambda self, index, least, *rest: check(self, index, 1, *rest)
    )
    failures = hx.verify(twice, doubling(extra_vectors=-1)).failures
    assert "a call with y one byte short returned 0, and wrote to an output, but must return 14" in failures


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: x[0], r"gives y as int32 \[77\]"),
        (lambda x: {"z": x}, "must return the outputs y"),
        (lambda x: None, "must return the outputs y"),
        (lambda q: q, "asks for q, but can have only frames, x, mask"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused(reference, message):
    kernel = hx.kernel(twice.function)
    with pytest.raises(hx.HvxError, match="has no reference"):
        hx.verify(kernel, doubling())
    kernel.reference(reference)
    with pytest.raises(hx.HvxError, match=message):
        hx.verify(kernel, doubling())


def test_snr_is_signal_power_over_error_power_and_either_bound_suffices():
    difference = Difference.between(np.array([3.0, 4.005]), np.array([3.0, 4.0]))
    assert difference.snr_db == pytest.approx(60)
    assert (difference.differing, difference.worst_index) == (1, [1])
    verdicts = [
        Tolerance(*bounds).admits(difference) for bounds in [(59,), (61,), (61, 0.01), (None, 0.001), ()]
    ]
    assert verdicts == [True, False, True, False, False]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_passes_only_where_the_reference_has_it_too(bad):
    good, spoilt = np.array([1.0, 2.0]), np.array([1.0, bad])
    lax = Tolerance(-100, 1e30)
    assert not lax.admits(Difference.between(spoilt, good))
    assert not lax.admits(Difference.between(good, spoilt))
    assert Tolerance().admits(Difference.between(spoilt, spoilt))
