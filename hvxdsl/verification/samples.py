"""Makes inputs for a kernel: its own samples where it has them, and seeded noise for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hvxdsl.elf.signature import TensorSpec, Variant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.marshal import Array, marshal
from hvxdsl.lang.kernel import Kernel, call_by_name, each_capacity
from hvxdsl.skel import Library

# An integer scalar without limits is most often a count or a shift.
_SCALAR_RANGE = (1, 7)


def parameters_of(library: Library, variant: Variant) -> dict[str, Any]:
    """The parameter values that one capacity was built with."""
    return each_capacity(library.parameters)[library.signature.variants.index(variant)]


def generate_inputs(
    kernel: Kernel, library: Library, variant: Variant | None = None, *, seed: int = 0
) -> dict[str, Array]:
    """Inputs for one capacity, by default the largest. Every frame is valid unless the sample has a mask."""
    variant = variant or library.signature.variants[-1]
    rng = np.random.default_rng(seed)
    sampled: Mapping[str, Any] = {}
    if kernel.declared_sample is not None:
        sampled = call_by_name(kernel.declared_sample, {**parameters_of(library, variant), "rng": rng})
        if not isinstance(sampled, Mapping):
            raise HvxError(f"the sample of {kernel.name} must return a dict of inputs by name")
    inputs = dict(sampled)
    for tensor in variant.inputs:
        if tensor.name not in inputs and tensor.name != variant.mask:
            inputs[tensor.name] = _noise(rng, tensor)
    if variant.mask is not None and variant.mask not in inputs:
        # A sample may be shorter than the capacity.
        frames = marshal(library.signature, inputs).frames
        inputs[variant.mask] = np.ones(frames if frames is not None else variant.capacity or 0, np.float32)
    return inputs


def ragged_mask(frames: int) -> Array:
    """A mask that ends early, inside a vector, and has holes."""
    mask = np.zeros(frames, np.float32)
    length = frames * 7 // 8 | 1
    mask[:length] = 1
    mask[5 : length - 1 : 37] = 0
    return mask


def _noise(rng: np.random.Generator, tensor: TensorSpec) -> Array:
    if tensor.numpy.kind == "f":
        return np.asarray(rng.standard_normal(tensor.shape), tensor.numpy)
    whole = np.iinfo(tensor.numpy)
    low, high = whole.min, whole.max
    if not tensor.shape:
        low, high = tensor.limits or (low, high)
        if whole.max == high or (low < 0 and whole.min == low):
            low, high = np.clip(_SCALAR_RANGE, low, high).tolist()
    return np.asarray(rng.integers(low, high, tensor.shape, endpoint=True), tensor.numpy)
