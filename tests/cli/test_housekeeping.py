"""What every command owes its files and its streams, and what crosses to another process."""

import copy
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.asm import assemble
from hvxdsl.fastrpc.npz import read_npz
from hvxdsl.sim import Machine
from tests.cli.running import hvx, refusal
from tests.sim.guest import object_file

KERNEL = """\
import hvxdsl as hx
import housekeeping_neighbour

@hx.kernel
def first(k, inputs=1, outputs=1):
    x = [k.input(f"x{index}", hx.i32, (1,)) for index in range(inputs)]
    for index in range(outputs):
        k.output(f"y{index}", hx.i32, (1,))[0] = x[0][0]
"""


@hx.kernel
def lookup(k):
    x = k.input("x", hx.i32, (4,))
    k.output("y", hx.i32, (1,))[0] = x[x[0]]


lookup.reference(lambda x: x[x[:1]])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    texts = {
        "k.py": KERNEL,
        "housekeeping_neighbour.py": "",
        "a.s": '.incbin "b.bin"\n"é€":',
        "b.bin": "1234",
    }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    np.savez(folder / "in.npz", x0=[1])
    hvx("emit", folder / "k.py", "-o", folder / "k.so")
    hvx("asm", folder / "a.s", "-o", folder / "a.o")
    (folder / "link.html").symlink_to("k.py")
    return folder


@pytest.fixture
def folder(files):
    before = os.getcwd()
    os.chdir(files)
    yield files
    os.chdir(before)


@pytest.mark.parametrize(
    "command",
    [
        "profile k.py --html k.py",
        "profile k.py --html link.html",
        "profile k.py --html housekeeping_neighbour.py",
        "run k.so in.npz -o ./in.npz",
        "run k.so in.npz -o k.so",
        "asm a.s -o b.bin",
        "dis a.o -o a.o",
    ],
)
def test_no_command_replaces_its_input(folder, command):
    target = folder / command.split()[-1]
    before = target.read_bytes()
    assert "is an input" in refusal(*command.split())
    assert target.read_bytes() == before


def test_a_replaced_file_keeps_its_mode(folder):
    (folder / "k.so").chmod(0o750)
    hvx("emit", "k.py", "-o", "k.so")
    assert (folder / "k.so").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(("setting", "line"), [("inputs=254", 6), ("outputs=255", 8)])
def test_too_many_tensors_are_refused_at_the_users_line(folder, setting, line):
    assert hvx("emit", "k.py", "-p", setting, "-o", "x.so", status=1).stderr.startswith(
        f"k.py:{line}: a Fast"
    )


def test_a_full_or_narrow_standard_output(folder):
    def run(*arguments, **options):
        environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
        command = [sys.executable, "-m", "hvxdsl", *arguments]
        return subprocess.run(command, env=environment, stderr=subprocess.PIPE, **options)

    with open("/dev/full", "wb") as full:
        done = run("dis", "a.o", stdout=full)
    assert (done.returncode, done.stderr) == (
        1,
        b"hvx: cannot write to standard output: No space left on device\n",
    )
    (folder / "€.so").write_bytes((folder / "k.so").read_bytes())
    assert run("check", "€.so", stdout=subprocess.PIPE).stdout == b"\\u20ac.so: no findings for v73\n"


@pytest.mark.parametrize("method", [zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2])
def test_damage_inside_a_compressed_npz(tmp_path, method):
    path = tmp_path / "in.npz"
    with zipfile.ZipFile(path, "w", method) as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array(file, np.arange(500))
    content = path.read_bytes()
    path.write_bytes(content[:60] + b"\xa5" * 20 + content[80:])
    with pytest.raises(hx.HvxError, match="corrupt"):
        read_npz(path, ["x"])


@pytest.mark.parametrize(
    "failure",
    [
        lambda: hx.load(lookup.build())(x=np.full(4, 1000)),
        lambda: Machine().load(object_file("jump absent")),
        lambda: assemble("r0 = ad(r1,r2)\n{ r0 = #1; r0 = #2 }"),
        lambda: lookup.build(unknown=1),
    ],
)
def test_an_error_pickles(failure):
    with pytest.raises(hx.HvxError) as caught:
        failure()
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin), vars(twin)) == (type(caught.value), str(caught.value), vars(caught.value))


def test_a_kernel_and_its_library_pickle():
    for kernel in (lookup, lookup.renamed("other")):
        twin, library = pickle.loads(pickle.dumps((kernel, kernel.build())))
        assert twin.declared_reference is lookup.declared_reference
        assert bytes(twin.build()) == bytes(library) == bytes(kernel.build())
    assert lookup.name == copy.deepcopy(lookup).name == "lookup"
