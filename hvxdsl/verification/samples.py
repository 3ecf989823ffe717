"""Makes inputs for a kernel: its own samples where it has them, and seeded noise for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hvxdsl.elf.signature import Method, TensorSpec, Variant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.marshal import Array, marshal
from hvxdsl.fastrpc.sizes import sizes_shown
from hvxdsl.lang.kernel import Kernel, call_by_name, each_capacity
from hvxdsl.skel import Library

# An integer scalar without limits is most often a count or a shift.
_SCALAR_RANGE = (1, 7)


def method_of(kernel: Kernel, library: Library) -> Method:
    signature = library.signature
    return signature.method(kernel.name if len(signature.methods) > 1 else None)


def parameters_of(library: Library, method: Method, variant: Variant) -> dict[str, Any]:
    """The parameter values that a capacity was built with; and if it is a call's, that call's sizes."""
    fixed, names = len(method.variants[0].geometry), (dim.name for dim in method.variants[0].dims)
    index = [each.geometry for each in method.variants].index(variant.geometry[:fixed])
    return each_capacity(library.parameters)[index] | dict(zip(names, variant.geometry[fixed:], strict=False))


def generate_inputs(
    kernel: Kernel,
    library: Library,
    variant: Variant | None = None,
    *,
    seed: int = 0,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Inputs for one capacity and its run-time `sizes`, by default the largest, unless the sample has others.

    Every frame is valid unless the sample has a mask.
    """
    method = method_of(kernel, library)
    variant = variant or method.variants[-1]
    sizes = {dim.name: dim.most for dim in variant.dims} | dict(sizes or {})
    rng = np.random.default_rng(seed)
    sampled: Mapping[str, Any] = {}
    if kernel.declared_sample is not None:
        parameters = parameters_of(library, method, variant.sized(sizes))
        sampled = call_by_name(kernel.declared_sample, {**parameters, "rng": rng})
        if not isinstance(sampled, Mapping):
            raise HvxError(f"the sample of {kernel.name} must return a dict of inputs by name")
    inputs = dict(sampled)
    sizes |= sizes_shown(variant, inputs)
    for tensor in variant.sized(sizes).inputs:
        if tensor.name not in inputs and tensor.name != variant.mask:
            inputs[tensor.name] = _noise(rng, tensor)
    shown = sizes_shown(variant, inputs)
    inputs |= {name: np.array(size, np.int32) for name, size in sizes.items() if name not in shown}
    if variant.mask is not None and variant.mask not in inputs:
        # A sample may be shorter than the capacity.
        frames = marshal(method, inputs).frames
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
