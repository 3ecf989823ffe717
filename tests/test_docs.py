"""Runs the code in the docs, as `tools.doc_pages` describes."""

import re
import shutil
import sys

import pytest

from tests.oracles import ROOT
from tools.doc_pages import BLOCK, PAGES, run_page


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, folder):
    message = "its figures are out of date: python -m tools.doc_pages"
    assert run_page(page, folder).splitlines() == page.read_text("utf-8").splitlines(), message


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "```python\nx = 1\n```\n```python\nassert x == 2\n```\n",
        "```console\n$ hvx verify no_such_kernel\n```\n",
        "```console\n$ hvx --help\nUsage: something else\n```\n",
    ],
)
def test_a_wrong_page_is_caught(block, folder):
    (folder / "page.md").write_text(block)
    with pytest.raises(AssertionError):
        run_page(folder / "page.md", folder)


def test_a_wrong_figure_is_caught_and_put_right(folder):
    (folder / "a.s").write_text("r0 = asl(r1,#40)")
    page = "```console\n$ hvx asm a.s -o a.o # fails\n... is 40, but must be 0..{}\n```\n"
    (folder / "page.md").write_text(page.format(32))
    assert run_page(folder / "page.md", folder) == page.format(31)
