"""@hx.function: what is shared, what is not, and the cache."""

import dataclasses
import linecache

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.compiler import build
from hvxdsl.lang import routines

X = np.random.default_rng(0).integers(-99, 99, (6, 70), dtype="i4")


@hx.function
def add(k, target, source, amount: hx.Scalar):
    for t in k.range(0, source.shape[0], 32):
        target.vector[t] = source.vector[t] + amount


def built(body, layout="padded", **options):
    @hx.kernel
    def caller(k):
        body(k, k.input("x", hx.i32, X.shape, layout), k.output("y", hx.i32, X.shape, layout))

    return caller.build(**options)


def result(library):
    with hx.load(library) as dsp:
        return dsp(x=X)["y"]


def copies_of(name, library):
    return [each.name for each in library.signature.routines].count(name)


def test_one_copy_serves_every_row_and_amount():
    def body(k, x, y):
        for r in range(6):
            add(k, y.at(r), x.at(r), r)

    library = built(body)
    assert copies_of("add", library) == 1
    assert np.array_equal(result(library), X + np.arange(6)[:, None])


@pytest.mark.parametrize("layout", ["padded", "dense"])
@pytest.mark.parametrize(("threads", "opt"), [(1, 0), (3, 2)])
def test_calls_nest_inside_loops_and_parallel_regions_with_their_own_scratch(threads, opt, layout):
    @hx.function
    def twice(k, target, source, amount):
        between = k.scratch(hx.i32, source.shape)
        add(k, between, source, amount)
        for _ in k.parallel(1):
            add(k, target, between, amount)

    def body(k, x, y):
        for r in k.parallel(6):
            kept = x.vector[r, 0]
            twice(k, y.at(r), x.at(r), r * 10)
            y.vector[r, 0] += kept

    expected = X + 20 * np.arange(6)[:, None] + X * (np.arange(70) < 32)
    assert np.array_equal(result(built(body, layout, threads=threads, opt=opt)), expected)


@pytest.mark.parametrize("way", ["arguments", "closure"])
def test_overlapping_tensors_are_seen_to_overlap(way):
    def body(k, x, y):
        flat = y.view((6 * 96,))

        @hx.function
        def smear(k, target, source):
            for t in k.range(0, 5 * 96, 32):
                target.vector[t] = (flat if way == "closure" else source).vector[t] + 1

        add(k, y.at(0).padded(), x.at(0).padded(), 0)
        smear(k, flat.part(32, 5 * 96), flat.part(0, 5 * 96) if way == "arguments" else None)
        add(k, y.at(5), x.at(5), 0)

    expected = (X[0, :32] + np.arange(15)[:, None]).reshape(5, 96)[:, :70]
    assert np.array_equal(result(built(body))[:5], expected)


SETTING = 0


@pytest.mark.parametrize("way", ["argument", "global", "attribute", "array", "closure"])
def test_python_state_that_changes_between_calls_is_never_missed(way):
    holder, array, local = dataclasses.make_dataclass("Holder", ["value"])(0), np.zeros(3, int), 0

    @hx.function
    def shifted(k, target, source, argument):
        amount = argument + SETTING + holder.value + int(array[1]) + local
        add(k, target, source, amount)

    def body(k, x, y):
        global SETTING
        nonlocal local
        for r in range(6):
            SETTING, holder.value, array[1], local = (
                r * (way == each) for each in ("global", "attribute", "array", "closure")
            )
            shifted(k, y.at(r), x.at(r), r * (way == "argument"))

    assert np.array_equal(result(built(body)), X + np.arange(6)[:, None])


def test_scratch_shares_bytes_only_when_it_is_not_live_together():
    def body(k, x, y):
        previous = x
        for _ in range(8):
            following = k.scratch(hx.i32, X.shape)
            for r in k.range(6):
                for t in k.range(0, 70, 32):
                    following.vector[r, t] = previous.vector[5 - r, t] + 1
            previous = following
        for r in k.range(6):
            add(k, y.at(r), previous.at(r), 0)

    library = built(body)
    assert library.signature.variants[0].workspace_bytes == 2 * 6 * 96 * 4
    assert np.array_equal(result(library), X + 8)


def test_an_error_names_the_routines_line_and_its_callers():
    @hx.function
    def careless(k, target):
        target[70] = 0

    with pytest.raises(hx.HvxError) as caught:
        built(lambda k, x, y: careless(k, y.at(0)))
    lines = [linecache.getline(place.file, place.line) for place in caught.value.location.chain()]
    assert "target[70] = 0" in lines[0] and "careless(k, y.at(0))" in lines[1]


@hx.function
def endless(k):
    endless(k)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda k, x, y: add(k, x.at(0), x.at(1), 1), "add writes to x, but it is an input"),
        (lambda k, x, y: add(k, y.at(0), x.at(0), x.vector[0, 0]), "takes tensors and scalars"),
        (lambda k, x, y: add(k, y.at(0)), "cannot be called so"),
        (lambda k, x, y: endless(k), "cannot recurse"),
        (lambda k, x, y: hx.function(lambda k: 3)(k), "cannot return a value"),
        (lambda k, x, y: hx.function(lambda k: k.dim("n", 4))(k), "only a kernel can use k.dim"),
    ],
)
def test_a_mistake_is_refused(body, message):
    with pytest.raises(hx.HvxError, match=message):
        built(body)


def many_routines(k, x, y):
    @hx.function
    def scaled(k, target, source, factor):
        for t in k.range(0, 70, 32):
            target.vector[t] = source.vector[t] * factor

    for r in range(6):
        scaled(k, y.at(r), x.at(r), r + 3)


def test_a_warm_damaged_or_crossed_cache_and_several_cores_change_no_byte(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HVXDSL_CACHE", "")
        expected = bytes(built(many_routines))
        patch.setenv("HVXDSL_CACHE", str(tmp_path))
        patch.setattr(build, "_WORTH_A_PROCESS", 0)
        assert bytes(built(many_routines)) == expected
        entries = sorted((tmp_path / "routines").iterdir())
        assert len(entries) == 7
        contents = [entry.read_bytes() for entry in entries]
        entries[0].write_bytes(contents[1])
        entries[1].write_bytes(contents[1][:-9])
        entries[2].write_bytes(contents[2][:50] + bytes([contents[2][50] ^ 1]) + contents[2][51:])
        entries[3].write_bytes(b"")
        assert bytes(built(many_routines)) == expected
        assert bytes(built(many_routines, opt=0)) != expected
        patch.setattr(build, "compile_routine", None)
        assert bytes(built(many_routines)) == expected


def test_an_error_on_entering_a_routine_names_the_call():
    with pytest.raises(hx.HvxError) as caught:
        built(lambda k, x, y: endless(k))
    assert {place.file for place in caught.value.location.chain()} == {__file__}


@pytest.mark.parametrize("most", [2, 2**31 - 1])
def test_a_routine_reaches_the_end_of_a_tensor_whose_stride_might_be_negative(most):
    @hx.function
    def copy(k, target, source):
        for row in range(2):
            target.vector[row, 0] = source.window(row, target.shape[1] - 31)

    @hx.kernel
    def kernel(k):
        x, y = k.input("x", hx.i32, (128,)), k.output("y", hx.i32, (2, k.dim("n", 32)))
        copy(k, y, x.view((2, 64), strides=(k.scalar("step", hx.i32, -most, most) * 32, 1)))

    with hx.load(kernel.build()) as dsp:
        assert dsp(x=np.arange(128), step=2, n=32)["y"].tolist() == [[*range(1, 33)], [*range(65, 97)]]


def test_a_rehearsal_records_each_distinct_use_once(monkeypatch):
    recorded, record = [], routines._record
    monkeypatch.setattr(routines, "_record", lambda *given: recorded.append(given) or record(*given))

    def body(k, x, y):
        seen = []
        for _ in k.range(2):
            seen.append(0)
        for r in range(6):
            add(k, y.at(r), x.at(r), 1)

    assert np.array_equal(result(built(body)), X + 1)
    assert len(recorded) == 2


def test_arguments_are_passed_again_after_a_loop_or_a_branch():
    def body(k, x, y):
        add(k, y.at(0), x.at(0), 1)
        for r in k.range(1, 3):
            add(k, y.at(r), x.at(r), 1)
            add(k, y.at(3), x.at(3), 2)
        with k.when(x[0, 0] > 100):
            add(k, y.at(4), x.at(4), 3)
        for r in (4, 5):
            add(k, y.at(r), x.at(r), 3)

    assert np.array_equal(result(built(body)), X + np.c_[[1, 1, 1, 2, 3, 3]])
