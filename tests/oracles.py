"""Finds the outside tools and data that tests compare with. A missing one is a skip, but in CI a failure."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def missing(what):
    if os.environ.get("HVXDSL_REQUIRE_ORACLES"):
        pytest.fail(f"{what} is required here, but was not found")
    pytest.skip(f"{what} was not found")


def tool(name):
    """The path of a program, such as llvm-mc-22, clang-22, ld.lld-22 or qemu-hexagon-10."""
    return shutil.which(name) or shutil.which(name, path=ROOT / ".oracles" / "bin") or missing(name)


def shared(relative):
    """The path of a file in the full-size data folder beside the checkout."""
    path = ROOT.parent / "shared" / relative
    return path if path.exists() else missing(f"../shared/{relative}")
