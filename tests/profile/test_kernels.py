"""Profiles of compiled kernels: their source lines, the command, and the page."""

import json
import linecache
import re
import runpy
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

import hvxdsl as hx
from hvxdsl.cli import main
from hvxdsl.profile import profile_kernel, profile_library
from hvxdsl.profile.flame import frames
from hvxdsl.profile.summary import render_text

SOURCE = """import hvxdsl as hx

@hx.kernel
def cube(k, rows: int = 4, cols: int = 8192):
    x = k.input("x", hx.f32, (rows, cols))
    y = k.output("y", hx.f32, (rows, cols))
    for r in k.parallel(rows):
        for t in k.range(0, cols, 32):
            v = x.vector[r, t]  # </td><script>alert("$name")</script>
            y.vector[r, t] = v * v * v
"""
X = np.ones((4, 8192), "f4")


@pytest.fixture
def cube(tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/cube.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(tmp_path / "source/cube.py"))["cube"]


def hvx(*arguments):
    return CliRunner().invoke(main, ["profile", *arguments], catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_loops_have_their_python_lines_and_trips(cube):
    report = profile_kernel(cube)
    (loop,) = report.hot_loops()
    assert (loop.name, loop.entries) == ("cube.py:8", 4)
    # The first and last few iterations run in the pipeline's prologue and epilogue.
    assert 4 * 240 <= loop.trips * loop.iterations_per_trip <= 4 * 256
    # Two multiplies and two conversions, a packet of two cycles for each pair.
    assert loop.bound_per_trip / loop.iterations_per_trip == 4
    assert loop.excess <= 0.05
    assert [outer.name for outer in report.loops if loop in outer.inner] == ["cube.py:7"]


def test_plain_code_is_far_from_its_bound(cube):
    (loop,) = profile_kernel(cube, opt=0).hot_loops()
    assert loop.trips == 4 * 256
    assert loop.stall_cycles > 0
    assert loop.excess > 1


@pytest.mark.parametrize("threads", [1, 2])
def test_totals_are_those_of_a_plain_run(cube, threads):
    library = cube.build(threads=threads)
    report = profile_library(library, {"x": X})
    with hx.load(library) as dsp:
        dsp(x=X)
        assert (report.cycles, report.packets) == (dsp.last.cycles, dsp.last.packets)
    packets = [*report.outside_loops, *(packet for _, loop in report.walk() for packet in loop.packets)]
    assert sum(packet.executions for packet in packets) == report.packets
    runs = [each for each in report.intervals if each.activity == "run"]
    assert len({each.thread for each in runs}) == threads
    spins = [each for each in report.intervals if each.activity == "spin"]
    running, spinning = (sum(each.end - each.start for each in spans) for spans in (runs, spins))
    assert report.thread_cycles == pytest.approx(running - spinning, rel=0.02)


def test_a_saved_library_profiles_as_its_kernel_does(cube):
    cube.build().save("cube.so")
    np.savez("in.npz", x=X)
    saved = hvx("cube.so", "in.npz", "--cache", "--html", "page.html", "--source", "source")
    assert saved.stdout == hvx("source/cube.py:cube", "--cache").stdout
    assert re.search(r"^ +cube\.py:8 +\d\d\.\d% .* (pipe|bandwidth) ", saved.stdout, re.M)
    with open("page.html", encoding="utf-8") as page:
        assert "v * v * v" in page.read()


def test_json(cube):
    report = json.loads(hvx("source/cube.py", "-p", "rows=2", "--json", "--cache").stdout)
    (rows,) = report["loops"]
    assert (report["version"], rows["line"], rows["trips"], rows["loops"][0]["line"]) == (1, 7, 2, 8)
    assert report["miss_bytes"] == pytest.approx(X.nbytes, abs=1024)


def test_the_page_needs_nothing_else_and_keeps_source_as_text(cube):
    page = Page(profile_kernel(cube).html())
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert page.tags.count("script") == 1
    assert '</td><script>alert("$name")</script>' in page.text
    assert "qf32 = vmpy(" in page.text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["cube.so"], 2, "needs its inputs"),
        (["cube.so", "in.npz", "-p", "rows=2"], 2, "already built"),
        (["missing.so", "in.npz"], 1, "cannot read missing.so"),
        (["cube.so", "in.npz"], 1, "needs [4, 8192]"),
        (["cube.so", "--function", "square"], 1, "no symbol 'square'"),
        (["source/cube.py", "--html", "nowhere/page.html"], 1, "cannot write"),
    ],
)
def test_refusals(cube, arguments, status, message):
    cube.build().save("cube.so")
    np.savez("in.npz", x=X[:3])
    result = hvx(*arguments)
    assert result.exit_code == status
    assert message in result.output


@hx.function
def cube_row(k, x, y):
    for t in k.range(0, x.shape[0], 32):
        y.vector[t] = x.vector[t] * x.vector[t] * x.vector[t]


def columns(k, tensor):
    yield from k.range(0, tensor.shape[0], 32)


@hx.kernel
def calls(k):
    x, y, z = (
        k.input("x", hx.f32, (4, 65536)),
        k.output("y", hx.f32, (4, 65536)),
        k.output("z", hx.f32, (512,)),
    )
    cube_row(k, x.at(0), y.at(0))
    for r in k.parallel(1, 4):
        cube_row(k, x.at(r), y.at(r))
    for t in columns(k, z):
        z.vector[t] = x.vector[0, t]


def test_hot_loops_come_first_under_their_routines_and_the_rest_are_folded():
    report = profile_kernel(calls)
    kernel = next(each for each in report.routines if each.name == "calls")
    assert (report.routines[0].name, report.routines[0].calls, kernel.calls) == ("cube_row", 4, 1)
    assert sum(each.cycles for each in report.routines) == report.thread_cycles
    *_, cold = kernel.loops
    assert "for t in columns(k, z)" in linecache.getline(cold.location.file, cold.location.line)
    assert report.hot_loops()[0].name in str(report) and cold.name not in str(report)
    assert cold.name in render_text(report, 0)


def test_the_flame_graph_puts_a_routine_under_each_caller():
    report = profile_kernel(calls)
    kernel = next(each for each in frames(report) if each.name == "calls")
    (_, loop), _, (fraction, callee) = kernel.inner
    assert (fraction, callee.name) == (0.25, "cube_row")
    assert [(part, each.name) for part, each in loop.inner] == [(0.75, "cube_row")]
    assert kernel.cycles == pytest.approx(
        sum(each.cycles for each in report.routines if each.name in ("calls", "cube_row"))
    )
    assert report.html().count('title="cube_row: ') == 2
