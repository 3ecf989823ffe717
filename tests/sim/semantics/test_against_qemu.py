"""Registers, memory and status after every form, and after random packets, against QEMU 10."""

import os
import re
import subprocess
import sys

import pytest

from tests.oracles import ROOT, tool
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
    batch, checksums = zip(
        *(pair for pair in zip(batch, checksums, strict=True) if pair[0].is_legal), strict=True
    )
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


_PLANT = """
import sys
from hvxdsl.isa import table
from hvxdsl.sim.semantics.site import Site
from tests.sim.semantics import cases, differential
qemu, name, fault = sys.argv[1:]
exec(fault)
print(*differential.differences(qemu, cases.form_cases([table().forms[name]], 0, 6, 24)))
"""


@pytest.mark.parametrize(
    ("name", "fault", "symptom"),
    [
        ("A2_addsat", "Site.saturate = lambda self, value, lane: value.saturate(lane)", ": usr is "),
        ("V6_vasrwhrndsat", "Site.has = lambda self, modifier: modifier == 'sat'", "] is "),
        ("S2_storerb_pci", "Site.modifier_number = lambda self, name: 0", " is "),
    ],
    ids=["no overflow bit", "no rounding", "always M0"],
)
def test_a_planted_fault_is_caught(qemu, name, fault, symptom):
    """In a process of its own, as translations last as long as the process."""
    command = [sys.executable, "-c", _PLANT, qemu, name, fault]
    assert symptom in subprocess.check_output(
        command, cwd=ROOT, env=os.environ | {"HVXDSL_CACHE": ""}, text=True
    )
