"""Registers, memory and status after every form, and after random packets, against QEMU 10."""

import re

import pytest

from hvxdsl.isa import table
from hvxdsl.sim.engine import handlers, plan
from hvxdsl.sim.semantics import site
from tests.oracles import tool
from tests.sim.semantics import cases, differential, packets, rig


@pytest.fixture
def qemu():
    return tool("qemu-hexagon-10")


@pytest.mark.parametrize("forms", list(differential.form_batches()), ids=lambda forms: forms[0].name)
def test_forms(qemu, forms):
    assert differential.differences(qemu, cases.form_cases(forms, 1, 3, 4 if forms[0].is_hvx else 24)) == []


def test_scalar_float_on_many_more_states(qemu):
    forms = [form for form in cases.qemu_forms() if form.name.startswith("F2_")]
    assert differential.differences(qemu, cases.form_cases(forms, 2, 2, 400)) == []


@pytest.mark.parametrize("vectors", [False, True])
def test_random_packets(qemu, vectors):
    assert differential.differences(qemu, packets.packet_cases(1, 600, 6, vectors)) == []


@pytest.mark.parametrize("vectors", [False, True])
def test_random_packets_in_the_optimising_tier(qemu, vectors):
    batch = packets.packet_cases(2, 40, 16, vectors)
    assert differential.differences(qemu, batch, rig.simulate_optimised) == []


def _unlike_the_recording(batch, checksums):
    results = zip(batch, rig.simulate(batch), checksums, strict=True)
    return [case.name for case, ours, expected in results if differential.checksum(ours) != expected]


def test_recorded_permutes():
    """These lean most on the host's vector unit, so another test runs them for the plainest host too."""
    batch, checksums = differential.recorded("hvx")
    chosen = [n for n, case in enumerate(batch) if re.search("vlut|delta|shuff|deal|align|vrmpy", case.name)]
    assert _unlike_the_recording([batch[n] for n in chosen], [checksums[n] for n in chosen]) == []


@pytest.mark.parametrize("kind", ["scalar", "hvx"])
def test_recorded_results(kind):
    batch, checksums = differential.recorded(kind)
    assert _unlike_the_recording(batch, checksums) == []
    assert {form.name for form in cases.qemu_forms() if form.is_hvx == (kind == "hvx")} <= {
        c.name for c in batch
    }


def _forget_translations():
    handlers._variants.clear()
    plan._instruction_task.cache_clear()


@pytest.mark.parametrize(
    ("name", "method", "fault"),
    [
        ("A2_addsat", "saturate", lambda self, value, lane: value.saturate(lane)),  # no overflow bit
        ("V6_vasrwhrndsat", "has", lambda self, modifier: modifier == "sat"),  # no rounding
        ("S2_storerb_pci", "modifier_number", lambda self, name: 0),  # always M0
    ],
)
def test_a_planted_fault_is_caught(qemu, monkeypatch, name, method, fault):
    batch = cases.form_cases([table().forms[name]], 0, 6, 24)
    assert differential.differences(qemu, batch) == []
    monkeypatch.setattr(site.Site, method, fault)
    _forget_translations()
    try:
        assert differential.differences(qemu, batch) != []
    finally:
        _forget_translations()
