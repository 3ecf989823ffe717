"""Reading and writing the .npz files that carry tensors by name."""

from __future__ import annotations

import io
import lzma
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping

import numpy as np

from hvxdsl.elf.signature import MAX_BUFFER_BYTES
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.marshal import Array
from hvxdsl.files import read_file, write_file

# What zipfile, its decompressors and NumPy's header parser raise for damaged bytes.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    tokenize.TokenError,
    EOFError,
    OSError,
    ValueError,
    TypeError,
    SyntaxError,
    OverflowError,
    RuntimeError,
)


def read_npz(path: str | os.PathLike[str], wanted: Collection[str]) -> tuple[dict[str, Array], list[str]]:
    """The wanted arrays that the file has, and the names of its others, which are not read."""
    content = read_file(path)
    if content.startswith(b"\x93NUMPY"):
        raise HvxError(f"{path} is a single .npy array; tensors go by name, so save them with numpy.savez")
    if not content.startswith(b"PK"):
        raise HvxError(f"{path} is not an .npz file; save the tensors with numpy.savez")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            arrays = {name: _read_array(archive, members[name], path) for name in members if name in wanted}
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise HvxError(f"{path} is truncated or corrupt: {reason}") from None
    return arrays, [name for name in members if name not in wanted]


def _read_array(archive: zipfile.ZipFile, member: str, path: str | os.PathLike[str]) -> Array:
    name = member.removesuffix(".npy")
    with archive.open(member) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if dtype.hasobject:
            raise HvxError(
                f"{name} in {path} holds pickled objects, which are never loaded; save plain numbers"
            )
        count = math.prod(shape)
        if count > MAX_BUFFER_BYTES or count * dtype.itemsize > 8 * MAX_BUFFER_BYTES:
            raise HvxError(f"{name} in {path} has shape {list(shape)}, which no FastRPC buffer can hold")
        # Reading past the end makes zipfile compare the checksum.
        data = file.read(count * dtype.itemsize + 1)
    if len(data) != count * dtype.itemsize:
        raise ValueError(f"the length of {name} does not match its shape")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


def write_npz(path: str | os.PathLike[str], arrays: Mapping[str, Array]) -> None:
    # numpy.savez cannot write an array named `file`, and stamps the time.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    write_file(path, content.getvalue())
