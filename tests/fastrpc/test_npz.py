import contextlib
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hvxdsl import HvxError
from hvxdsl.fastrpc.npz import read_npz, write_npz

X = np.arange(12.0).reshape(3, 4)


def saved(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4"), np.int8(3), X[:, :0]])
def test_what_numpy_saves_is_read(save, x, tmp_path):
    (tmp_path / "in.npz").write_bytes(saved(save, x=x, other=X))
    arrays, others = read_npz(tmp_path / "in.npz", ["x", "absent"])
    assert (list(arrays), others) == (["x"], ["other"])
    assert np.array_equal(arrays["x"], x)


def test_numpy_reads_what_we_write_whatever_the_names(tmp_path):
    write_npz(tmp_path / "out", {"file": X, "allow_pickle": np.array(2, "u1")})
    with np.load(tmp_path / "out") as arrays:
        assert np.array_equal(arrays["file"], X)
        assert arrays["allow_pickle"] == 2


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


def test_a_pickled_array_is_never_loaded(tmp_path):
    (tmp_path / "in.npz").write_bytes(saved(x=np.array([Tripwire()])))
    with pytest.raises(HvxError, match="pickled objects, which are never loaded"):
        read_npz(tmp_path / "in.npz", ["x"])
    assert read_npz(tmp_path / "in.npz", ["y"]) == ({}, ["x"])


def test_an_absurd_shape_is_refused_before_any_memory_is_taken(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 2}
        )
    with pytest.raises(HvxError, match="no FastRPC buffer can hold"):
        read_npz(tmp_path / "in.npz", ["x"])


@given(st.sampled_from([np.savez, np.savez_compressed]), st.integers(0, 10**6), st.integers(0, 255))
def test_damage_is_refused_or_harmless(tmp_path_factory, save, place, change):
    content = bytearray(saved(save, x=X))
    place %= len(content)
    content[place] ^= change
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(content if change else content[:place])
    with contextlib.suppress(HvxError):
        assert np.array_equal(read_npz(path, ["x"])[0].get("x", X), X)
