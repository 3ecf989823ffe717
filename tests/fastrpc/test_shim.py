"""C clients, through libcdsprpc.so."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hvxdsl import HvxError
from hvxdsl.fastrpc import native
from tests.cli.running import hvx
from tests.oracles import ROOT, tool
from tests.skel.bodies import doubling, ramp

OPENER = """
#include <stdio.h>
#include "remote.h"
int main(int argc, char **argv) {
    remote_handle64 handle;
    printf("%x", remote_handle64_open(argv[argc - 1], &handle));
    return 0;
}
"""
URI = "file:///libtwice_skel.so?twice_skel_handle_invoke&_modver=1.0&_dom=cdsp"


def test_a_c_client_gets_the_bytes_of_hvx_run_from_several_threads(tmp_path, monkeypatch):
    tool("cc")
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "dsp libraries"
    folder.mkdir()
    doubling().save("twice.h")
    doubling().save(folder / "libtwice_skel.so")
    doubling(name="bad", extra_vectors=1).save(folder / "libbad_skel.so")
    monkeypatch.setenv("ADSP_LIBRARY_PATH", f"{tmp_path / 'nowhere'};{folder}")
    source = Path(__file__).with_name("client.c")
    script = 'cc -Wall -Werror -I. "$0" -o client -pthread -lcdsprpc && ./client; exit 7'
    command = [sys.executable, "-m", "hvxdsl", "shim", "--", "sh", "-c", script, source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("done\n", 7), done.stderr
    assert "libnone_skel.so is not on the search path" in done.stderr
    assert "unsigned" not in done.stderr
    np.savez("in.npz", x=ramp())
    hvx("run", folder / "libtwice_skel.so", "in.npz", "-o", "out.npz")
    assert Path("y.raw").read_bytes() == np.load("out.npz")["y"].tobytes() == (2 * ramp()).tobytes()


def test_the_search_path_is_the_real_librarys(tmp_path, shim_environment):
    (tmp_path / "lib").mkdir()
    doubling().save(tmp_path / "lib" / "libtwice_skel.so")
    (tmp_path / "libtwice_skel.so").write_bytes(bytes(doubling())[:5000])
    subprocess.run(
        ["cc", "-xc", "-", "-lcdsprpc"], input=OPENER.encode(), cwd=tmp_path, env=shim_environment, check=True
    )

    def opened(uri=URI, folder=".", **variables):
        environment = {name: value for name, value in {**shim_environment, **variables}.items() if value}
        command = [tmp_path / "a.out", uri]
        return subprocess.run(command, cwd=tmp_path / folder, env=environment, capture_output=True, text=True)

    assert opened(ADSP_LIBRARY_PATH="none;lib;.").stdout == "0"
    assert opened(ADSP_LIBRARY_PATH=".;lib").stdout == "80000406"
    assert opened(ADSP_LIBRARY_PATH="none:lib").stdout == "80000406"
    assert opened(ADSP_LIBRARY_PATH="lib", DSP_LIBRARY_PATH="none").stdout == "80000406"
    assert opened(URI.replace("cdsp", "adsp"), "lib").stdout == "e"
    assert "did not ask for an unsigned domain" in opened(folder="lib").stderr
    alone = opened(folder="lib", HVXDSL_SHIM_SOCKET=None)
    assert (alone.stdout, "start this program with `hvx shim" in alone.stderr) == ("68", True)


def test_no_compiler_gets_a_message_that_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(HvxError, match="install gcc or clang, or set CC"):
        native.build_shim()


@pytest.mark.parametrize("source", ["cdsprpc.c", "runner.c"])
@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_our_c_compiles_without_warnings(source, compiler):
    flags = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run([tool(compiler), *flags, native.C_FOLDER / source], check=True)


def test_the_c_example_in_the_docs_prints_what_they_say(tmp_path):
    tool("cc")
    page = (ROOT / "docs" / "fastrpc.md").read_text()
    for source, name in re.findall(r"```\w+\n((?:#|/\*) (\w+\.\w+)\b.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(source)
    (commands,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    script = f'hvx() {{ {shlex.quote(sys.executable)} -m hvxdsl "$@"; }}\n{commands}'
    environment = {name: value for name, value in os.environ.items() if "DSP_" not in name}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment, text=True)
    assert f"That prints `{printed.strip()}`." in page
