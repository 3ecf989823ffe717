"""Run import-linter on the package as it is installed: `python tools/check_layers.py`."""

import os
import subprocess
import sys
from pathlib import Path

from check_types import ROOT, installed_tree


def main() -> int:
    with installed_tree() as directory:
        command = [
            Path(sys.executable).with_name("lint-imports"),
            ROOT / "pyproject.toml",
            "--no-cache",
        ]
        return subprocess.call(command, cwd=directory, env={**os.environ, "PYTHONPATH": directory})


if __name__ == "__main__":
    sys.exit(main())
