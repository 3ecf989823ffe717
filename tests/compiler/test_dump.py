import re

import hvxdsl as hx
from hvxdsl.compiler.dump import Pass, dumping
from tests.cli.running import hvx

SOURCE = """import hvxdsl as hx
@hx.kernel
def total(k):
    x, y, s = k.input("x", hx.i32, (50, 32)), k.output("y", hx.i32, 32), k.var(hx.i32, 7)
    for r in k.range(50):
        s += x.vector[r, 0]
    y.vector[0] = s
"""
TRACE = """// after trace
%v0 = V6_lvsplatw 7  // total.py:4
loop %r1:[0, 49] < 50  // total.py:5
  %v2 = carry %v0
  %v3 = LOAD x[128*%r1, 128]  // total.py:6
  %v4 = V6_vaddw %v2, %v3  // total.py:6
  next %v2 = %v4
end -> %v5
STORE %v5 y[0, 128]  // total.py:7

"""


@hx.kernel
def threaded(k):
    x, y = k.input("x", hx.f32, (4, 1000)), k.output("y", hx.f32, (4, 1000))
    for r in k.parallel(4):
        for t in k.range(0, 1000, 32):
            y.vector[r, t] = x.vector[r, t] * 3


def test_the_command_prints_a_pass(tmp_path):
    (tmp_path / "total.py").write_text(SOURCE)
    assert hvx("emit", tmp_path / "total.py", "--dump", "trace").stdout == TRACE


def test_every_pass_prints_the_same_each_time_and_changes_no_byte():
    first, second = [], []
    for texts in (first, second):
        with dumping(Pass, texts.append):
            code = threaded.build(threads=2).code
    assert code == threaded.build(threads=2).code and first == second
    assert list(dict.fromkeys(text.split()[2] for text in first)) == [each.value for each in Pass]
    assert "pipelined" in first[-1] and re.search(r"%v\d+@v\d+:qf32 = V6_vmpy", first[-1])
