"""Turns named arrays into the buffers of a call, and its output buffers back into arrays."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.elf.formulas import Dim
from hvxdsl.elf.signature import Method, TensorSpec, Variant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.buffers import POISON, Buffer
from hvxdsl.fastrpc.sizes import read_sizes
from hvxdsl.skel import abi

Array = NDArray[Any]
_UNREPORTED = int.from_bytes(bytes([POISON] * 4), "little", signed=True)


@dataclass
class Call:
    """A call that is ready to make. `frames` is the length that the caller passed, if there is a mask.

    Its `variant` has this call's run-time sizes.
    """

    variant: Variant
    frames: int | None
    buffers: list[Buffer]
    method: int = abi.RUN_METHOD

    @property
    def scalars(self) -> int:
        return abi.Scalars(self.method, *self.variant.counts).word

    def buffer(self, name: str) -> Buffer:
        return self.buffers[self.variant.buffer_index(name)]

    def stored(self, name: str) -> Array:
        """A view of a tensor as the DSP sees it, padding included."""
        tensor = next(tensor for tensor in self.variant.tensors if tensor.name == name)
        return self.buffer(name).bytes[: tensor.nbytes].view(tensor.numpy).reshape(tensor.stored_shape)

    def outputs(self) -> dict[str, Array]:
        arrays = ((t, logical(self.stored(t.name), shape_in(self, t))) for t in self.variant.outputs)
        return {tensor.label: _for_caller(tensor, array) for tensor, array in arrays}


def _for_caller(tensor: TensorSpec, array: Array) -> Array:
    if (model := tensor.model) is None:
        return array.copy()
    return (array if model.shape is None else np.resize(array, model.shape)).astype(model.dtype)


def _from_caller(tensor: TensorSpec, value: Any) -> Any:
    """A model's bool is a byte, and its tensor with no axes or no elements is one element."""
    if (model := tensor.model) is None or not (model.dtype == "bool" or model.shape is not None):
        return value
    array = np.asarray(value)
    if model.shape is not None and array.size == math.prod(model.shape):
        array = array.reshape(1) if array.size else np.zeros(1, tensor.numpy)
    if model.dtype == "bool" and array.dtype.kind in "biu":
        return np.asarray(array != 0, tensor.numpy)
    return array if isinstance(value, np.ndarray) else array.tolist()


def computed_sizes(call: Call) -> dict[Dim, int]:
    """Those that the kernel has reported."""
    if not call.variant.computed:
        return {}
    words = call.buffers[len(call.variant.buffers) - 1].bytes.view("<i4").tolist()
    return {dim: size for dim, size in zip(call.variant.computed, words, strict=False) if size != _UNREPORTED}


def shape_in(call: Call, tensor: TensorSpec) -> tuple[int, ...]:
    """An output's shape, once the call is made."""
    sizes = {dim.name: size for dim, size in computed_sizes(call).items()}
    shape = tensor.shape_for(call.frames)
    return tuple(sizes.get(name or "", most) for name, most in zip_longest(tensor.computed or (), shape))


def logical(stored: Array, shape: tuple[int, ...]) -> Array:
    """The part of a stored tensor that is not padding."""
    return stored[tuple(map(slice, shape))] if shape else stored.reshape(())


def marshal(method: Method, tensors: Mapping[str, Any], padding: int = 0) -> Call:
    """Choose the smallest capacity that fits, and fill its buffers. `padding` is a byte."""
    largest = method.variants[-1]
    _check_names(method.name, largest, tensors)
    arrays = {
        t.name: _as_array(t, _from_caller(t, tensors[t.label]), is_mask=t.name == largest.mask)
        for t in largest.inputs
        if t.label in tensors
    }
    sizes = read_sizes(method.name, largest, {**tensors, **arrays})
    fitting = [each for each in method.variants if all(dim.admits(sizes[dim.name]) for dim in each.dims)]
    variant, frames = _choose(method.name, [each.sized(sizes) for each in fitting], arrays)
    if variant.mask is not None and frames is not None:
        arrays[variant.mask] = _whole_mask(variant, arrays.get(variant.mask), frames)
    buffers = [Buffer(np.array(variant.geometry, "<u4"), name="geometry")]
    buffers += [Buffer(length, name=name) for name, length in variant.buffers[1:]]
    if variant.workspace_index is not None:
        buffers[variant.workspace_index]._is_scratch = True
    call = Call(variant, None if frames == variant.capacity else frames, buffers, method.number)
    masked_shapes = [t.shape for t in variant.inputs if t.valid == (1, 0) and t.name != variant.mask]
    for tensor in variant.inputs:
        array = arrays[tensor.name]
        # An input with the masked one's shape, such as a residual, may be as short as it is.
        shape = (replace(tensor, valid=(1, 0)) if tensor.shape in masked_shapes else tensor).shape_for(frames)
        if array.shape not in (shape, tensor.shape):
            raise _wrong_shape(method.name, tensor.label, array.shape, shape)
        call.buffer(tensor.name).bytes[:] = padding
        stored = call.stored(tensor.name)
        if array.shape != tensor.shape:
            logical(stored, tensor.shape)[...] = 0
        logical(stored, array.shape)[...] = _narrow(tensor, array, arrays.get(variant.mask or ""))
    return call


def _check_names(kernel: str, variant: Variant, tensors: Mapping[str, Any]) -> None:
    names = variant.input_names
    for name in tensors:
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            advice = f"did you mean {close[0]}?" if close else f"its inputs are {', '.join(names) or 'none'}"
            raise HvxError(f"{kernel} has no input {name!r}; {advice}")
    if missing := [t for t in variant.inputs if t.label not in tensors and t.name != variant.mask]:
        listed = ", ".join(f"{tensor.label} ({tensor})" for tensor in missing)
        raise HvxError(f"{kernel} is missing the input{'s' * (len(missing) > 1)} {listed}")


def _as_array(tensor: TensorSpec, value: Any, *, is_mask: bool) -> Array:
    """The value as an array of the tensor's kind of number, without its leading batch axes of 1."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise HvxError(f"{tensor.label} is not a rectangular array of numbers") from None
    while array.ndim > len(tensor.shape) and array.shape[0] == 1:
        array = array.reshape(array.shape[1:])
    wants_float = tensor.numpy.kind == "f"
    # An array's type is the caller's choice, but 2 for 2.0 in a list or a scalar is only spelling.
    spelt = not isinstance(value, np.ndarray) or not tensor.shape
    kinds = "biuf" if is_mask else ("iuf" if spelt else "f") if wants_float else "iu"
    if array.dtype.kind not in kinds:
        wanted = "floats" if wants_float else "integers"
        raise HvxError(f"{tensor.label} has dtype {array.dtype}, but must hold {wanted} ({tensor.dtype})")
    if is_mask:
        if (odd := array[(array != 0) & (array != 1)]).size:
            raise HvxError(f"{tensor.name} holds {odd[0]}, but a mask holds only 0 and 1")
        return np.asarray(array != 0).astype(tensor.numpy)
    return array


def _narrow(tensor: TensorSpec, array: Array, mask: Array | None) -> Array:
    """The array in the tensor's type, if that loses no value of a valid frame."""
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(tensor.numpy, copy=False)
    if not np.can_cast(array.dtype, tensor.numpy):
        lost = np.isinf(converted) & np.isfinite(array) if tensor.numpy.kind == "f" else converted != array
        if mask is not None and tensor.valid == (1, 0):
            lost &= mask[: array.shape[-1]] != 0
        if lost.any():
            raise HvxError(f"{tensor.label} holds {array[lost][0]}, which does not fit in {tensor.dtype}")
    if tensor.limits is not None and not tensor.limits[0] <= converted.item() <= tensor.limits[1]:
        raise HvxError(f"{tensor.name} is {converted.item()}, but must be {tensor}")
    return converted


def _choose(
    kernel: str, variants: Sequence[Variant], arrays: Mapping[str, Array]
) -> tuple[Variant, int | None]:
    largest = variants[-1]
    masked = [t for t in largest.inputs if t.valid == (1, 0) and t.name != largest.mask]
    if largest.capacity is None or not masked:
        for variant in variants:
            if all(arrays[t.name].shape == t.shape for t in variant.inputs if t.name in arrays):
                return variant, variant.capacity
        return largest, largest.capacity
    tensor, shape = masked[0], arrays[masked[0].name].shape
    if len(shape) != len(tensor.shape) or shape[:-1] != tensor.shape[:-1]:
        raise _wrong_shape(kernel, tensor.name, shape, tensor.shape)
    for variant in variants:
        if shape[-1] <= (variant.capacity or 0):
            return variant, shape[-1]
    raise HvxError(
        f"{tensor.name} has {shape[-1]} frames, but the capacity of {kernel} is {largest.capacity}; "
        f"build it with -p frames={shape[-1]}"
    )


def _whole_mask(variant: Variant, given: Array | None, frames: int) -> Array:
    mask = np.zeros(variant.capacity or 0, np.float32)
    if given is None:
        mask[:frames] = 1
    elif given.ndim == 1 and given.size >= frames and not given[frames:].any():
        mask[:frames] = given[:frames]
    else:
        raise HvxError(f"{variant.mask} has shape {list(given.shape)}, but must be [{frames}], one per frame")
    return mask


def _wrong_shape(kernel: str, name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> HvxError:
    return HvxError(f"{name} has shape {list(shape)}, but {kernel} needs {list(wanted) or 'a scalar'}")
