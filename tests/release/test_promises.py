"""What later releases must keep: the public names and flags, and libraries that were already emitted."""

import importlib
import re

import numpy as np
import pytest

import hvxdsl as hx
from tests.cli.running import hvx
from tests.kernels.support import snr
from tests.oracles import ROOT
from tests.skel.meter import check_two_handles
from tools.public_surface import MODULES, flags, kernels, members, names

OLD = ROOT / "golden" / "libraries"


def test_the_public_surface_is_the_pinned_one():
    _, *pinned = (ROOT / "golden" / "public.txt").read_text().splitlines()
    declared = {*names(), *flags(), *kernels()}
    assert set(pinned) - declared - {line for _, line in members()} == set(), "these were promised"
    assert declared - set(pinned) == set(), "to make these public: python -m tools.public_surface"


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_every_public_name(module):
    listed = set(re.findall(r"`(?:\w+\.)*(\w+)", (ROOT / "docs" / "reference.md").read_text()))
    assert set(importlib.import_module(module).__all__) - listed == set()


def test_the_command_line_page_has_every_flag():
    listed = set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", (ROOT / "docs" / "cli.md").read_text()))
    assert [line for line in flags() if line.split()[-1] not in listed] == []


@pytest.mark.parametrize("frames", [30, 77])
def test_a_library_from_the_first_release_still_runs(frames, tmp_path):
    hvx("run", OLD / "r0sub0-0.1.0.so", OLD / f"r0sub0-{frames}.npz", "-o", tmp_path / "out.npz")
    assert snr(np.load(tmp_path / "out.npz")["y"], np.load(OLD / f"r0sub0-{frames}.npz")["expected"]) >= 110


def test_a_stored_program_still_runs():
    check_two_handles(lambda: hx.load(OLD / "libmeter_skel.so"))
