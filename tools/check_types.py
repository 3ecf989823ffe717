"""Run strict mypy on the package as it is installed: `python tools/check_types.py [subpackage ...]`.

`kernels/` and `fastrpc/` install inside `hvxdsl`, which mypy cannot see in the checkout.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@contextlib.contextmanager
def installed_tree() -> Iterator[str]:
    """A folder that holds `hvxdsl` as a wheel lays it out."""
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory, "hvxdsl")
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "hvxdsl", tree, ignore=ignore)
        for name in ("kernels", "fastrpc"):
            shutil.copytree(ROOT / name, tree / name, ignore=ignore)
        yield directory


def main(subpackages: list[str]) -> int:
    packages = [f"hvxdsl.{name}" for name in subpackages] or ["hvxdsl"]
    with installed_tree() as directory:
        command = [sys.executable, "-m", "mypy", "--config-file", str(ROOT / "pyproject.toml")]
        command += ["--cache-dir", str(ROOT / ".mypy_cache" / packages[0])]
        command += [f"--package={package}" for package in packages]
        return subprocess.call(command, cwd=directory)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
