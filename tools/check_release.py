"""Install the last commit as a wheel, an sdist and a git URL on each Python, and run the main job.

    python tools/check_release.py [--quick]

Each Python gets a new environment outside the checkout, so this needs the package index. With --quick
they take one kind of install each, in turn.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSIONS = ("3.10", "3.11", "3.12", "3.13")
SMALL = ("-p", "channels=8", "-p", "frames=77")
MAIN_JOB = """
import numpy as np
from hvxdsl.kernels import SHIPPED
from hvxdsl.verification import generate_inputs

kernel = SHIPPED["r0sub0"]
np.savez("in.npz", **generate_inputs(kernel, kernel.build(channels=8, frames=77)))
"""


def run(*command: str | Path, cwd: Path) -> None:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")


def find_python(version: str) -> str | None:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [shutil.which(f"python{version}"), *map(str, pyenv.glob(f"versions/{version}.*/bin/python"))]
    for candidate in filter(None, candidates):
        # A pyenv shim may exist and not run, and Debian's Python may lack venv's pip.
        if subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return candidate
    return None


def check_contents(wheel: Path, checkout: Path) -> None:
    homes = {"hvxdsl": "hvxdsl", "kernels": "hvxdsl/kernels", "fastrpc": "hvxdsl/fastrpc"}
    tracked = subprocess.check_output(["git", "ls-files", *homes], cwd=checkout, text=True).splitlines()
    expected = {f"{homes[top]}/{rest}" for top, _, rest in (path.partition("/") for path in tracked)}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    if held != expected:
        sys.exit(f"the wheel lacks {sorted(expected - held)}, and should not hold {sorted(held - expected)}")


def use(programs: Path, folder: Path, *, thoroughly: bool) -> None:
    hvx = programs / "hvx"
    run(hvx, "emit", "r0sub0", *SMALL, "-o", "lib.so", "-o", "lib.s", cwd=folder)
    if thoroughly:
        run(programs / "python", "-c", MAIN_JOB, cwd=folder)
        run(hvx, "verify", "r0sub0", *SMALL, cwd=folder)
        run(hvx, "asm", "lib.s", "-o", "lib.o", cwd=folder)
        run(hvx, "check", "lib.so", cwd=folder)
        run(hvx, "profile", "lib.so", "in.npz", "--html", "lib.html", cwd=folder)
        run(
            hvx,
            "shim",
            "--",
            hvx,
            "run",
            "lib.so",
            "in.npz",
            "-o",
            "out.npz",
            "--device",
            "local",
            cwd=folder,
        )
    run(hvx, "run", "lib.so", "in.npz", "-o", "out.npz", cwd=folder)


def check_python(version: str, sources: dict[str, str], folder: Path) -> set[bytes]:
    """The libraries that its installs emit."""
    if (python := find_python(version)) is None:
        print(f"Python {version}: SKIPPED, as it was not found")
        return set()
    folder.mkdir()
    run(python, "-m", "venv", "venv", cwd=folder)
    programs, libraries = folder / "venv" / "bin", set()
    for index, (kind, source) in enumerate(sources.items()):
        run(programs / "python", "-m", "pip", "install", "--no-compile", source, cwd=folder)
        use(programs, folder, thoroughly=index == 0)
        libraries.add((folder / "lib.so").read_bytes())
        run(programs / "python", "-m", "pip", "uninstall", "--yes", "hvxdsl", cwd=folder)
        print(f"Python {version}: the {kind} works", flush=True)
    return libraries


def main(*, quick: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder = Path(scratch)
        checkout = folder / "checkout"
        run("git", "clone", ROOT, checkout, cwd=folder)
        run(sys.executable, "-m", "build", "--outdir", folder, checkout, cwd=folder)
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        check_contents(wheel, checkout)
        sources = {"wheel": str(wheel), "sdist": str(sdist), "git URL": f"git+{checkout.as_uri()}"}
        jobs = [
            pool.submit(check_python, version, dict([turn]) if quick else sources, folder / version)
            for version, turn in zip(VERSIONS, itertools.cycle(sources.items()))
        ]
        libraries = set().union(*(job.result() for job in jobs))
        if len(libraries) != 1:
            sys.exit(f"the installs emitted {len(libraries)} different libraries, but must emit one")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--quick"]):
        sys.exit(__doc__)
    main(quick=bool(sys.argv[1:]))
