"""Runs the code in the docs. `python -m tools.doc_pages` writes today's figures into their transcripts.

A page's `python` blocks run in order, in one namespace; an excerpt that cannot run alone is marked `py`.
A block whose first line is `# NAME.py` or `// NAME.s` is saved under that name. In a `console` block, each
`$ hvx ...` runs, and must print the lines shown below it, in order. There `...` stands for anything.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

from hvxdsl.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_COMMAND = re.compile(r"^\$ (hvx .*)\n((?:(?!\$ ).*\n)*)", re.M)
# These need a phone or LLVM.
_NOT_RUN = re.compile(r"--device (adb|local)|^hvx (diff|shim)")
_FIGURE = r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"


def _current(line: str, printed: list[str]) -> str | None:
    """The line with the figures of its printed counterpart. The printed lines up to that are used up."""
    if line.strip() in ("", "..."):
        return line
    parts = re.split(rf"(\.\.\.|{_FIGURE}|\s+)", line.strip())
    figures = [index for index in range(1, len(parts), 2) if parts[index][0].isdigit()]
    kinds = {".": ".*?", " ": r"\s+", "\t": r"\s+"}
    pattern = "".join(
        kinds.get(part[0], f"({_FIGURE})") if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    shown = [parts[index] for index in figures]
    matches = [match for each in printed if (match := re.search(pattern, each))]
    if not matches:
        return None
    best = next((match for match in matches if list(match.groups()) == shown), matches[0])
    del printed[: printed.index(best.string) + 1]
    if list(best.groups()) == shown:
        return line
    if "..." not in line and best[0] == best.string.strip():
        return best.string.rstrip()
    for index, figure in zip(figures, best.groups(), strict=True):
        parts[index] = figure
    return line.replace(line.strip(), "".join(parts))


def _transcript(match: re.Match[str]) -> str:
    command, shown = match.groups()
    if _NOT_RUN.search(command):
        return match[0]
    result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == (1 if "# fails" in command else 0), f"{command}\n{result.output}"
    printed, lines = result.output.splitlines(), [f"$ {command}"]
    for line in shown.splitlines():
        current = _current(line, printed)
        assert current is not None, f"{command} did not print\n{line}\nbut\n{result.output}"
        lines.append(current)
    return "".join(f"{line}\n" for line in lines)


def run_page(page: Path, folder: Path) -> str:
    """The page with the figures that its commands print. `folder` is the working directory."""
    text, namespace = page.read_text("utf-8"), {"__name__": "docs"}

    def run(match: re.Match[str]) -> str:
        language, block = match.groups()
        if name := re.match(r"(?:#|//) (\w+\.(?:py|s))\n", block):
            (folder / name[1]).write_text(block, "utf-8")
        if language == "console":
            block = _COMMAND.sub(_transcript, block)
        elif language == "python":
            # The padding gives errors the page's own line numbers.
            exec(compile("\n" * text.count("\n", 0, match.start(2)) + block, str(page), "exec"), namespace)
        return f"```{language}\n{block}```"

    return BLOCK.sub(run, text)


def refresh(page: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(ROOT / "examples", Path(name, "examples"))
        os.chdir(name)
        sys.path.append(name)
        page.write_text(run_page(page, Path(name)), "utf-8")
        os.chdir(ROOT)


if __name__ == "__main__":
    for each in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(each)
