"""Builds and runs the examples' peers: the same algorithms in C intrinsics, in benchmarks/peers."""

from __future__ import annotations

import itertools
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.elf.signature import TensorSpec, Variant
from hvxdsl.lang.math import fitting
from hvxdsl.sim import Machine

PEERS = Path(__file__).parent / "peers"
CLANG_FLAGS = shlex.split("--target=hexagon -mv73 -mhvx -mhvx-length=128B -mhvx-qfloat -O3 -ffreestanding -c")
UNROLLS = (1, 2, 3, 4, 6, 8, 16)
# Register tiles of rows by vectors.
TILES = ((1, 8), (2, 4), (4, 4), (2, 8), (3, 4), (3, 6), (2, 6))


def settings(name: str) -> Iterator[dict[str, int]]:
    """Every setting of a peer's knobs."""
    if name != "matmul":
        yield from ({"unroll": unroll} for unroll in UNROLLS)
        return
    for unroll, (rows, vectors) in itertools.product((1, 2, 4), TILES):
        yield {"unroll": unroll, "tile_rows": rows, "tile_vectors": vectors}


def _polynomials() -> dict[str, object]:
    erf = fitting.erf_segments()
    return {
        "exp_coefficients": ",".join(map(repr, fitting.exp2_of_mantissa())),
        "rsqrt_coefficients": ",".join(map(repr, fitting.rsqrt_correction())),
        "erf_tables": ",".join(map(str, erf.lookup_tables().ravel())),
        "erf_origin": erf.origin,
        "erf_slope": erf.slope,
        "erf_limit": erf.limit,
    }


def compile_peer(clang: str, name: str, parameters: Mapping[str, object]) -> bytes:
    """An object file. Each parameter becomes a macro, in capitals."""
    macros = [f"-D{key.upper()}={value}" for key, value in {**_polynomials(), **parameters}.items()]
    command = [clang, *CLANG_FLAGS, *macros, str(PEERS / f"{name}.c"), "-o", "-"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def padded(tensor: TensorSpec, array: NDArray[Any] | None = None) -> NDArray[Any]:
    """The tensor as it lies in memory, with all bits set in its padding."""
    stored = np.full(tensor.nbytes, 0xFF, np.uint8).view(tensor.numpy).reshape(tensor.stored_shape)
    if array is not None:
        stored[..., : tensor.shape[-1]] = array
    return stored


def run_peer(
    code: bytes, name: str, variant: Variant, inputs: Mapping[str, NDArray[Any]]
) -> tuple[int, NDArray[Any]]:
    """Its modelled core cycles and its output."""
    (output,) = variant.outputs
    result = padded(output)
    with Machine() as machine:
        arguments = [padded(tensor, inputs[tensor.name]) for tensor in variant.inputs]
        cycles = machine.load(code).call(name, *arguments, result).core_cycles
    return cycles, result[..., : output.shape[-1]]
