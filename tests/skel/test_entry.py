"""The library's own checks, through raw invokes of its bytes."""

import struct

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.fastrpc import Buffer, Scalars
from hvxdsl.sim import Machine, SimulationError
from tests.skel.bodies import doubling, ramp

BUFFERS = {"geometry": 8, "x": 768, "mask": 384, "workspace": 256, "y": 768}


@pytest.fixture(scope="module")
def dsp():
    with hx.load(bytes(doubling())) as session:
        yield session


def refused(dsp, index, replacement, scalars=None):
    """The status of a spoilt call, which must touch nothing, and must not spoil the next one."""
    call = dsp.prepare(x=ramp())
    buffers = [replacement if i == index else buffer for i, buffer in enumerate(call.buffers)]
    status = dsp.invoke(scalars or call.scalars, buffers)
    assert all(buffer.untouched for buffer in buffers[3:])
    assert np.array_equal(dsp.run(call)["y"], 2 * ramp())
    return status


def test_the_buffers_are_in_the_documented_order(dsp):
    call = dsp.prepare(x=ramp())
    assert {buffer.name: len(buffer) for buffer in call.buffers} == BUFFERS
    assert [buffer.name for buffer in call.buffers] == list(BUFFERS)
    assert call.scalars == 0x02030200
    assert call.buffers[0].bytes.tobytes() == struct.pack("<II", 77, 2)


@pytest.mark.parametrize("geometry", [(76, 2), (78, 2), (77, 1), (77, 3), (2, 77), (0, 0), (77 + 2**31, 2)])
def test_wrong_geometry_gives_14(dsp, geometry):
    assert refused(dsp, 0, Buffer(np.array(geometry, "u4"))) == 14


@pytest.mark.parametrize("index", range(5), ids=list(BUFFERS))
@pytest.mark.parametrize("fault", ["short", "empty", "null", 1, 4, 64, 124])
def test_a_bad_buffer_gives_14(dsp, index, fault):
    content = dsp.prepare(x=ramp()).buffers[index].bytes
    if isinstance(fault, int):
        buffer = Buffer(content, misalign=fault)
    else:
        buffer = Buffer(content[: {"short": -1, "empty": 0}.get(fault)], null=fault == "null")
    assert refused(dsp, index, buffer) == 14


def test_a_client_may_still_count_the_workspace_as_an_input(dsp):
    call = dsp.prepare(x=ramp())
    assert dsp.invoke(0x02040100, call.buffers) == 0
    assert np.array_equal(call.outputs()["y"], 2 * ramp())


def test_longer_buffers_pass(dsp):
    call = dsp.prepare(x=ramp())
    call.buffers = [Buffer(buffer.bytes.tobytes() + b"\xa5" * 200) for buffer in call.buffers]
    assert np.array_equal(dsp.run(call)["y"], 2 * ramp())
    assert (call.buffers[-1].bytes[-200:] == 0xA5).all()


@pytest.mark.parametrize("method", range(3, 32))
def test_an_unknown_method_gives_20(dsp, method):
    assert refused(dsp, None, None, Scalars(method, 4, 1).word) == 20


@pytest.mark.parametrize("scalars", [0x02020300, 0x02050000, 0x00040100, 0x01040100])
def test_a_known_method_with_other_counts_gives_14(dsp, scalars):
    assert refused(dsp, None, None, scalars) == 14


@pytest.mark.parametrize("scalars", [0x02040100, 0x02040200, 0x00020001])
def test_a_null_argument_array_gives_14(dsp, scalars):
    assert dsp.module.call("twice_skel_handle_invoke", 1, 0, scalars, 0).value == 14


def test_open_writes_a_handle_and_close_succeeds(dsp):
    arguments = np.full(6, 7, "u4")
    assert dsp.module.call("twice_skel_handle_invoke", 0, 0, 0x00020001, arguments).value == 0
    assert arguments.tolist() == [7, 7, 7, 7, 1, 0]
    assert dsp.module.call("twice_skel_handle_invoke", 1, 0, 0x01000010, arguments).value == 0


def test_one_more_output_of_16_bytes_gets_the_ticks():
    with hx.load(doubling(9000)) as dsp:
        call = dsp.prepare(x=ramp(9000))
        ticks = Buffer(16)
        for wrong in (Buffer(15), Buffer(128)):
            assert dsp.invoke(0x02040200, [*call.buffers, wrong]) == 14
        assert call.buffer("y").untouched
        assert dsp.invoke(0x02040200, [*call.buffers, ticks]) == 0
        start, end = ticks.bytes.view("<u8").tolist()
        # The entry misses on its arguments before it reads the timer.
        assert end - start == pytest.approx((dsp.last.cycles - 406) / 73, abs=2)
        assert np.array_equal(call.outputs()["y"], 2 * ramp(9000))


def test_a_planted_overrun_of_one_vector_is_caught():
    with hx.load(doubling(extra_vectors=1)) as dsp, pytest.raises(SimulationError) as caught:
        dsp(x=ramp())
    assert (caught.value.buffer, caught.value.offset) == ("y", 768)


def test_a_planted_gap_is_caught():
    with hx.load(doubling(extra_vectors=-1)) as dsp:  # noqa: SIM117
        with pytest.raises(
            hx.HvxError, match=r"left 13 of the 154 elements of y unwritten, first y\[1, 64\]"
        ):
            dsp(x=ramp())


@pytest.mark.parametrize(
    ("frames", "capacity"), [(1, 33), (33, 33), (34, 100), (100, 100), (101, 400), (400, 400)]
)
def test_a_call_takes_the_smallest_capacity_that_fits(frames, capacity):
    with hx.load(bytes(doubling(400, 33, 100))) as dsp:
        call = dsp.prepare(x=ramp(frames))
        assert call.variant.geometry == (capacity, 2)
        assert np.array_equal(dsp.run(call)["y"], 2 * ramp(frames))


def test_each_capacity_checks_its_own_lengths_and_no_other_geometry_passes():
    with hx.load(doubling(33, 100), machine=Machine()) as dsp:
        small, large = dsp.prepare(x=ramp(33)), dsp.prepare(x=ramp(100))
        assert dsp.invoke(small.scalars, [large.buffers[0], *small.buffers[1:]]) == 14
        assert dsp.invoke(small.scalars, [Buffer(np.array([64, 2], "u4")), *large.buffers[1:]]) == 14
        assert dsp.invoke(small.scalars, [small.buffers[0], *large.buffers[1:]]) == 0
        with pytest.raises(hx.HvxError, match="101 frames, but the capacity of twice is 100"):
            dsp(x=ramp(101))
