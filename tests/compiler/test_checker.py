"""Faults planted in the schedulers and the allocator, each of which the checker must catch."""

import pytest

import hvxdsl as hx
from hvxdsl.compiler.check import ScheduleError
from hvxdsl.compiler.packets import dependences
from hvxdsl.compiler.registers import liveness
from tests.compiler.test_aliasing import far_index


@hx.kernel
def recurrence(k):
    x, y = k.input("x", hx.i32, (50, 32)), k.output("y", hx.i32, (50, 32))
    y.vector[0, 0] = (x.vector[0, 0] * 5) >> 1
    y.vector[1, 0] = ((y.vector[0, 0] * 7) >> 2) * 3 + 1
    for r in k.range(2, 50):
        y.vector[r, 0] = (y.vector[r - 1, 0] >> 1) * 3 + x.vector[r, 0]


def test_the_kernel_itself_is_accepted():
    assert recurrence.build().code


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (dependences, "_carried_distance", lambda *_: None, "overtakes .* 1 iterations before"),
        (dependences, "_memory_edges", lambda _: [], "overtakes"),
        (dependences, "may_overlap", lambda *_: False, "overtakes"),
        (dependences, "_first_meeting", lambda *_: None, "overtakes .* 1 iterations before"),
        (dependences, "flow_latency", lambda *_: 0, "has made its operand"),
        (liveness.Timeline, "is_free", lambda *_: True, "register"),
    ],
    ids=["no recurrence", "no memory order", "no alias", "no carried alias", "no latency", "no interference"],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, fault, message):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(ScheduleError, match=message):
        recurrence.build()


def test_an_alias_test_that_forgets_wrap_around_is_caught(monkeypatch):
    monkeypatch.setattr(dependences, "_WRAP", 1 << 64)
    with pytest.raises(ScheduleError, match="overtakes"):
        far_index.build()
