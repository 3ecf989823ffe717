"""Builds and runs the Kokoro kernels' peers: C intrinsics in benchmarks/kokoro_peers, under clang."""

from __future__ import annotations

import itertools
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.c_peers import CLANG_FLAGS
from hvxdsl.kernels.references import Array
from hvxdsl.ops.permutes import LANES, ceil_div, delta_control
from hvxdsl.sim import CallResult, Machine

SOURCES = Path(__file__).parent / "kokoro_peers"
MARGIN = 1
# The peers spend no cycles on keeping their prefetches inside a tensor.
_PREFETCH_SLACK = 1 << 20

Parameters = Mapping[str, Any]
Inputs = Mapping[str, Array]


def rows(array: Array, margin: int = 0) -> Array:
    """Padded with zeros to whole vectors, and `margin` more at each end."""
    edge = margin * LANES
    padding = [(0, 0)] * (array.ndim - 1) + [(edge, edge + -array.shape[-1] % LANES)]
    return np.pad(array.astype(np.float32), padding)


def _flat(*arrays: Array) -> Array:
    return np.concatenate([array.ravel() for array in arrays]).astype(np.float32)


def _adain_snake(inputs: Inputs, parameters: Parameters) -> list[Array]:
    return [rows(inputs["x"]), rows(inputs["mask"]), _flat(inputs["gamma"], inputs["beta"], inputs["alpha"])]


def _r0sub0(inputs: Inputs, parameters: Parameters) -> list[Array]:
    x = rows(inputs["x"])
    stages = _flat(*(inputs[f"{name}{s}"] for s in (1, 2) for name in ("gamma", "beta", "alpha", "w", "b")))
    return [x, rows(inputs["mask"]), stages, rows(0 * x, MARGIN)]


def _conv1d(inputs: Inputs, parameters: Parameters) -> list[Array]:
    return [rows(inputs["x"], MARGIN), rows(inputs["mask"]), _flat(inputs["w"]), _flat(inputs["b"])]


def _conv_transpose1d(inputs: Inputs, parameters: Parameters) -> list[Array]:
    stride = parameters["stride"]
    sources, owners = np.divmod(
        np.arange(stride // 2 * LANES, dtype=np.int32).reshape(-1, LANES), stride // 2
    )
    spread = np.array([delta_control(each) for each in sources.tolist()], np.uint8)
    mask = rows(np.repeat(inputs["mask"], stride))
    w = inputs["w"].swapaxes(0, 1)
    return [rows(inputs["x"], MARGIN), mask, _flat(w), _flat(inputs["b"]), spread, owners]


def _depthwise(inputs: Inputs, parameters: Parameters) -> list[Array]:
    return _conv_transpose1d(inputs, parameters)[:4]


def _grid(**knobs: Sequence[int]) -> list[dict[str, int]]:
    return [dict(zip(knobs, values, strict=True)) for values in itertools.product(*knobs.values())]


def _tiles(*shapes: tuple[int, int]) -> list[dict[str, int]]:
    return [{"tile_o": outputs, "tile_t": vectors} for outputs, vectors in shapes]


@dataclass(frozen=True)
class Peer:
    source: str
    arguments: Callable[[Inputs, Parameters], list[Array]]
    settings: Sequence[Mapping[str, int]]


UNROLLS = (1, 2, 4, 8, 16)
TILES = _tiles((2, 4), (4, 4), (2, 5), (2, 6), (2, 7), (1, 8), (2, 8), (1, 12))
PEERS = {
    "adain_snake": Peer("r0sub0.c", _adain_snake, _grid(unroll=UNROLLS)),
    "r0sub0": Peer("r0sub0.c", _r0sub0, _grid(unroll=(4, 8, 16), tile_o=(1, 2, 4))),
    "conv1d": Peer("conv1d.c", _conv1d, TILES),
    "conv_transpose1d": Peer("conv_transpose1d.c", _conv_transpose1d, TILES),
}
DEPTHWISE_PEER = Peer("depthwise.c", _depthwise, _grid(unroll=(*UNROLLS, 3, 5)))


def peer_of(name: str, parameters: Parameters) -> Peer:
    return DEPTHWISE_PEER if parameters.get("groups", 1) > 1 else PEERS[name]


def compile_peer(clang: str, name: str, parameters: Parameters, setting: Mapping[str, int]) -> bytes:
    """An object file. r0sub0.c has its shape built in; the others get theirs as macros."""
    source = peer_of(name, parameters).source
    macros = setting if source == "r0sub0.c" else {**parameters, **setting, "margin": MARGIN}
    defines = [f"-D{key.upper()}={value}" for key, value in macros.items() if isinstance(value, int)]
    command = [clang, *CLANG_FLAGS, *defines, str(SOURCES / source), "-o", "-"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def run_peer(
    code: bytes, name: str, parameters: Parameters, inputs: Inputs, shape: Sequence[int]
) -> tuple[CallResult, Array]:
    """The call's counts, and its output of the given shape."""
    y = np.full((shape[0], ceil_div(shape[1], LANES) * LANES), np.nan, np.float32)
    with Machine(stack_bytes=1 << 16) as machine:
        arguments = peer_of(name, parameters).arguments(inputs, parameters)
        result = machine.load(code).call(name, *arguments, y, slack=_PREFETCH_SLACK)
    return result, y[:, : shape[1]]
