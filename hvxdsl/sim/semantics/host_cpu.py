"""The CPU that code is compiled for, and two of x86's instructions that LLVM does not find by itself."""

from __future__ import annotations

import os
from functools import cache

import llvmlite.binding as llvm

from hvxdsl.errors import HvxError
from hvxdsl.sim.semantics.values import S32, U8, Type, Value, concat

# The x86-64 levels, each with a feature that shows the host to have it.
_X86_LEVELS = {"x86-64": "sse2", "x86-64-v2": "sse4.2", "x86-64-v3": "avx2", "x86-64-v4": "avx512bw"}
# A vector's bytes, and the intrinsics of `pshufb` and `pmaddwd`.
_X86_VECTORS = {
    "x86-64-v2": (16, "ssse3.pshuf.b.128", "sse2.pmadd.wd"),
    "x86-64-v3": (32, "avx2.pshuf.b", "avx2.pmadd.wd"),
    "x86-64-v4": (64, "avx512.pshuf.b.512", "avx512.pmaddw.d.512"),
}


@cache
def _level() -> str:
    """HVXDSL_HOST_CPU lowers the level, which changes no result."""
    features = llvm.get_host_cpu_features()
    usable = ["generic", *(name for name, feature in _X86_LEVELS.items() if features.get(feature))]
    chosen = os.environ.get("HVXDSL_HOST_CPU") or usable[-1]
    if chosen not in usable:
        raise HvxError(f"HVXDSL_HOST_CPU is {chosen!r}, but this computer can run {', '.join(usable)}")
    return chosen


def name_and_features() -> tuple[str, str]:
    if os.environ.get("HVXDSL_HOST_CPU"):
        return _level(), ""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def has_x86_vectors() -> bool:
    """The next two functions need them."""
    return _level() in _X86_VECTORS


def _in_pieces(which: int, lane: Type, a: Value, b: Value) -> Value:
    size, *names = _X86_VECTORS[_level()]
    step, result = size // a.type.lane.size, lane * (size // lane.size)
    pieces = [(a[at : at + step], b[at : at + step]) for at in range(0, a.type.lanes, step)]
    return concat(*(a.ir.intrinsic(f"llvm.x86.{names[which]}", result, *each) for each in pieces))


def shuffle_bytes(table: Value, indices: Value) -> Value:
    """The entries of a table of 16 bytes, by the low four bits of each index."""
    return _in_pieces(0, U8, table.splat(indices.type.lanes), indices & 15)


def multiply_pairs(a: Value, b: Value) -> Value:
    """For each two lanes of 16 signed bits, the sum of their products."""
    return _in_pieces(1, S32, a, b)
