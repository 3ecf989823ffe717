"""What a wheel will hold. tools/check_release.py builds and installs the real one."""

import subprocess
import sys
from fnmatch import fnmatch

from tests.oracles import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def packages():
    for top, folder in SETUP["package-dir"].items():
        for marker in (ROOT / folder).rglob("__init__.py"):
            yield ".".join([top, *marker.parent.relative_to(ROOT / folder).parts]), marker.parent


def test_every_package_is_listed_under_the_one_import_name():
    assert sorted(SETUP["packages"]) == sorted(name for name, _ in packages())
    assert {name.partition(".")[0] for name in SETUP["packages"]} == {"hvxdsl"}


def test_every_file_is_a_module_or_listed_data():
    owners = {folder: name for name, folder in packages()}
    files = [
        path for top in SETUP["package-dir"].values() for path in (ROOT / top).rglob("*") if path.is_file()
    ]
    assert ROOT / "hvxdsl" / "py.typed" in files
    for path in files:
        folder = next(parent for parent in path.parents if parent in owners)
        relative = path.relative_to(folder)
        patterns = [
            "*.py",
            "__pycache__/*",
            *SETUP["package-data"]["*"],
            *SETUP["package-data"].get(owners[folder], ()),
        ]
        at_its_depth = [pattern for pattern in patterns if pattern.count("/") == len(relative.parts) - 1]
        assert any(fnmatch(relative.as_posix(), pattern) for pattern in at_its_depth), path


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, hvxdsl; print(*sorted(m for m in sys.modules if m.startswith(('hvx', 'numpy'))))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "hvxdsl",
        "hvxdsl.errors",
    ]
