"""Runs the code in the docs.

A page's `python` blocks run in order, in one namespace; an excerpt that cannot run alone is marked `py`.
A block whose first line is `# NAME.py` or `// NAME.s` is saved under that name. In a `console` block, each
`$ hvx ...` runs, and must print the lines shown below it.
"""

import re
import shlex
import shutil
import sys

import pytest
from click.testing import CliRunner

from hvxdsl.cli import main
from tests.oracles import ROOT

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
# These need a phone or LLVM.
NOT_RUN = re.compile(r"--device (adb|local)|^hvx (diff|shim)")


def shape_of(line):
    """A pattern for a line of output. Figures and spacing may differ, and `...` stands for anything."""
    parts = re.split(r"(\.\.\.|\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?|\s+)", line.strip())
    kinds = {".": ".*", " ": r"\s+", **dict.fromkeys("0123456789", r"\d[-+\d,.e]*")}
    return "".join(kinds[part[0]] if index % 2 else re.escape(part) for index, part in enumerate(parts))


def run_commands(block):
    for command, shown in re.findall(r"^\$ (hvx .*)\n((?:(?!\$ ).*\n)*)", block, re.M):
        if NOT_RUN.search(command):
            continue
        result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == (1 if "# fails" in command else 0), f"{command}\n{result.output}"
        for line in shown.splitlines():
            assert re.search(shape_of(line), result.output), (
                f"{command} did not print\n{line}\nbut\n{result.output}"
            )


def run_page(page, folder):
    text, namespace = page.read_text("utf-8"), {"__name__": "docs"}
    for match in BLOCK.finditer(text):
        language, block = match.groups()
        if name := re.match(r"(?:#|//) (\w+\.(?:py|s))\n", block):
            (folder / name[1]).write_text(block, "utf-8")
        if language == "console":
            run_commands(block)
        elif language == "python":
            # The padding gives errors the page's own line numbers.
            exec(compile("\n" * text.count("\n", 0, match.start(2)) + block, str(page), "exec"), namespace)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, folder):
    run_page(page, folder)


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
