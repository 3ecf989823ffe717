"""`hvx emit`, `list` and `verify` on a user's file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hvxdsl.elf.shared import SharedObject
from hvxdsl.kernels import SHIPPED
from tests.cli.running import hvx, refusal

SOURCE = '''import hvxdsl as hx

@hx.kernel
def scale(k: hx.Builder, cols: int = 70, gain: float = 3.0) -> None:
    """Multiply by a gain, à la carte."""
    x = k.input("x", hx.f32, (cols,))
    y = k.output("y", hx.f32, (cols,))
    for t in k.range(0, cols, hx.f32.lanes):
        y.vector[t] = x.vector[t] * (9 / (9 / gain))

@scale.reference(snr_db=120)
def expected(x):
    return 3 * x
'''


@pytest.fixture(autouse=True)
def source_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("k.py").write_text(SOURCE, encoding="utf-8")


def test_options_reach_the_library():
    hvx(
        "emit",
        "k.py:scale",
        "-p",
        "cols=5",
        "-p",
        "power=turbo",
        "--arch",
        "V79",
        "-O0",
        "-o",
        "a.so",
        "-o",
        "a.h",
    )
    signature = SharedObject.read("a.so").signature
    assert (signature.parameters, signature.power, signature.arch) == ({"cols": 5, "gain": 3.0}, "turbo", 79)
    assert "#define SCALE_GEOMETRY {5u}" in Path("a.h").read_text()
    line = SOURCE.splitlines().index("        y.vector[t] = x.vector[t] * (9 / (9 / gain))") + 1
    assert f"k.py:{line}" in {str(location) for _, location in signature.lines}


def test_another_name_reaches_the_export_and_the_header():
    hvx("emit", "k.py", "--name", "wide", "-o", "a.so", "-o", "a.h")
    assert SharedObject.read("a.so").entries == ["wide_skel_handle_invoke"]
    assert 'WIDE_URI "file:///libwide_skel.so?wide_skel' in Path("a.h").read_text()


def test_the_bytes_depend_on_neither_the_folder_nor_the_process_nor_how_the_source_was_saved():
    hvx("emit", "k.py", "-o", "a.so")
    folder = Path('it\'s a "folder"; $(x)').absolute()
    folder.mkdir()
    (folder / "k.py").write_bytes(
        b"\xef\xbb\xbf" + SOURCE.replace("    ", "\t").replace("\n", "\r\n").encode()
    )
    command = [sys.executable, "-m", "hvxdsl", "emit", f"{folder / 'k.py'}:scale", "-o", folder / "b.so"]
    subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": "99"}, check=True)
    assert Path("a.so").read_bytes() == (folder / "b.so").read_bytes()


def test_a_file_name_stays_out_of_the_assembly_and_the_header():
    name = 'x*/ "\n.word 7 #.py'.replace("/", "")
    Path("k.py").rename(name)
    hvx("emit", f"{name}:scale", "-o", "k.s", "-o", "k.h")
    assert ".word" not in Path("k.s").read_text() + Path("k.h").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["r0sub1"], "unknown kernel 'r0sub1'; did you mean r0sub0?"),
        (["a b; c"], "unknown kernel"),
        (["none.py:scale"], "cannot read none.py"),
        (["k.py:expected"], "k.py has no kernel 'expected'; choose k.py:NAME from scale"),
        ([f"{sys.executable}:f"], "is not Python source"),
        (["k.py", "-p", "col=1"], "did you mean cols?"),
        (["k.py", "-p", "cols=many"], "needs an integer"),
        (["k.py", "-p", "threads=9"], "must be 1..4"),
        (["k.py", "-o", "out.exe"], "its suffix must be one of"),
        (["k.py", "-o", "no/out.so"], "cannot write no/out.so"),
    ],
)
def test_a_bad_request_gets_one_line_and_no_output(arguments, message):
    assert message in refusal("emit", *arguments, "-o", "out.so")
    assert os.listdir() == ["k.py"]


@pytest.mark.parametrize(
    ("old", "new", "arguments", "message"),
    [
        ("", "", ["-p", "gain=0"], "k.py:9: ZeroDivisionError"),
        ("import hvxdsl as hx", "import hvxdsl as hx, absent", [], "k.py:1: ModuleNotFoundError"),
        ("import hvxdsl as hx", "raise SystemExit(0)", [], "k.py:1: SystemExit"),
        ("(cols,))\n    for", "(cols,)\n    for", [], "k.py:7: SyntaxError"),
        ("hx.f32.lanes", "hx.f33.lanes", [], "k.py:8: AttributeError"),
        ('"x"', '"x y"', [], "k.py:6: the tensor name 'x y'"),
        ("3 * x", "x.reshape(9, 9)", [], "k.py:13: ValueError"),
    ],
)
def test_a_mistake_in_the_users_python_is_an_error_at_its_line(old, new, arguments, message):
    Path("k.py").write_text(SOURCE.replace(old, new), encoding="utf-8")
    stderr = hvx("verify", "k.py:scale", *arguments, status=1).stderr
    assert stderr.startswith(message)
    assert "Traceback" not in stderr


@pytest.mark.parametrize("arguments", [["-p", "cols"], ["--arch", "v60"], ["-O9"], ["--name", "a b"]])
def test_wrong_usage_exits_with_2(arguments):
    assert "Usage:" in hvx("emit", "k.py", "-o", "k.so", *arguments, status=2).stderr


def test_verify_passes_a_right_kernel_and_fails_a_slightly_wrong_one():
    assert hvx("verify", "k.py").stdout.endswith("PASS\n")
    assert os.listdir() == ["k.py"]
    assert (
        "FAIL: y differs from the reference: SNR 109."
        in hvx("verify", "k.py", "-p", "gain=3.00001", status=1).stdout
    )


def test_verify_with_a_device_writes_the_receipt_as_text_and_json():
    printed = json.loads(hvx("verify", "k.py", "--device", "sim", "--repeats", "2", "--json").stdout)
    assert json.loads(Path("scale-receipt.json").read_text()) == printed
    assert printed["sha256"] in Path("scale-receipt.txt").read_text()
    assert printed["cases"][0]["outputs"][0]["reference"]["snr_db"] > 120


def test_list_shows_parameters_and_tensors():
    text = hvx("list", "k.py", "-p", "cols=9").stdout
    assert all(
        part in text for part in ("scale  Multiply by a gain", "cols=9 gain=3.0", "x  f32 [9]", "y  f32 [9]")
    )
    shipped = hvx("list").stdout
    assert [line.split()[0] for line in shipped.splitlines()[:-1] if line[:1].strip()] == list(SHIPPED)
