"""Writes the instruction table and the encoders again. With --check, only says whether they are current."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from hvxdsl.isa.loader import build_table
from tools.recover.document import as_text, recover
from tools.recover.encoders import SUMMARIES, encoder_module

PACKAGE = Path(__file__).resolve().parents[2] / "hvxdsl"


def generated_files() -> dict[Path, str]:
    document = recover()
    table = build_table(document)
    encoders = {PACKAGE / "encoders" / f"{name}.py": encoder_module(table, name) for name in SUMMARIES}
    return {PACKAGE / "isa" / "table.json": as_text(document), **encoders}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.recover", description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    stale = {path: text for path, text in generated_files().items() if path.read_text() != text}
    for path, text in stale.items():
        print(
            f"{path.relative_to(PACKAGE.parent)} {'differs from what LLVM gives' if check else 'rewritten'}"
        )
        if not check:
            path.write_text(text)
    return 1 if check and stale else 0


if __name__ == "__main__":
    sys.exit(main())
