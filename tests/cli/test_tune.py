import json

import pytest
from click.testing import CliRunner

from hvxdsl.cli import main

SOURCE = """
import hvxdsl as hx

@hx.kernel(choices={"passes": (3, 1, 2, -1), "cheat": (False, True)})
def square(k, passes: int = 3, cheat: bool = False):
    if passes < 0:
        raise hx.HvxError("passes [must] be positive")
    x = k.input("x", hx.i32, (3200,))
    y = k.output("y", hx.i32, (3200,))
    for _ in k.range(passes):
        for t in k.range(0, 3200, 32):
            y.vector[t] = k.splat(hx.i32, 0) if cheat else x.vector[t] * x.vector[t]

@square.reference
def reference(x):
    return x * x

@hx.kernel
def plain(k):
    k.output("y", hx.i32, (1,))[0] = 1
"""


@pytest.fixture
def tune(tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(SOURCE)
    return lambda name, *arguments: CliRunner().invoke(main, ["tune", f"{path}:{name}", *arguments])


def test_the_fastest_correct_choice_wins(tune):
    result = tune("square")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[-1] == "-p passes=1 -p cheat=false"
    assert "rejected" in result.stdout
    assert "passes [must] be positive" in result.stdout


def test_a_parameter_that_is_set_stays_fixed(tune):
    summary = json.loads(tune("square", "-p", "cheat=false", "--json").stdout)
    assert summary["parameters"] == {"passes": 1}
    assert [each["parameters"]["passes"] for each in summary["candidates"]] == [1, 2, 3, -1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["square", "-p", "cheat=true"], "no choice of square works"), (["plain"], "no choices")],
)
def test_nothing_to_choose_is_refused(tune, arguments, message):
    result = tune(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr
