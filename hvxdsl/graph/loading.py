"""Reading an ONNX file, with its external data, and with its local functions inlined."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from hvxdsl.elf.signature import MAX_BUFFER_BYTES
from hvxdsl.errors import HvxError
from hvxdsl.files import read_file

Source = str | os.PathLike[str] | onnx.ModelProto
OLDEST_OPSET = 11
STANDARD_DOMAINS = ("", "ai.onnx")


def name_of(source: Source) -> str:
    return "the model" if isinstance(source, onnx.ModelProto) else os.fspath(source)


def opset_of(model: onnx.ModelProto) -> int:
    return next(
        (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS), OLDEST_OPSET
    )


def load_model(source: Source) -> onnx.ModelProto:
    name = name_of(source)
    try:
        model = (
            source if isinstance(source, onnx.ModelProto) else onnx.load_model_from_string(read_file(source))
        )
    except (DecodeError, UnicodeDecodeError):
        raise HvxError(f"{name} is not an ONNX model, or it is truncated or damaged") from None
    if not model.graph.output or not model.opset_import:
        raise HvxError(f"{name} is not an ONNX model, or it is truncated: it has no outputs or no opset")
    declared = (*model.graph.input, *model.graph.output)
    dims = (dim.dim_param for each in declared for dim in each.type.tensor_type.shape.dim)
    # Protobuf gives bytes for text that is not UTF-8.
    if not all(isinstance(text, str) for text in (*dims, *(each.name for each in declared))):
        raise HvxError(f"{name} is damaged: the name of an input, an output or a dimension is not UTF-8")
    if opset_of(model) > (newest := onnx.defs.onnx_opset_version()):
        raise HvxError(
            f"{name} has opset {opset_of(model)}, but this onnx knows up to {newest}", hint="Upgrade onnx."
        )
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise HvxError(f"{name} has local functions that cannot be inlined: {error}") from None
    _load_external_data(model, source)
    return model


def _load_external_data(model: onnx.ModelProto, source: Source) -> None:
    name = name_of(source)
    tensors = [
        each
        for each in external_data_helper._get_all_tensors(model)
        if external_data_helper.uses_external_data(each)
    ]
    if not tensors:
        return
    if isinstance(source, onnx.ModelProto):
        raise HvxError("the model's weights are in files beside it", hint="Pass its path instead.")
    folder, total = Path(source).parent, 0
    for tensor in tensors:
        fields = {each.key: each.value for each in tensor.external_data}
        location = Path(fields.get("location", ""))
        if location.is_absolute() or ".." in location.parts:
            raise HvxError(
                f"{name}: the data of {tensor.name!r} is in {str(location)!r}, outside the model's folder"
            )
        if not os.path.isfile(folder / location):
            raise HvxError(
                f"{name}: the data of {tensor.name!r} is in {str(folder / location)!r}, which is missing",
                hint="Copy it with the model.",
            )
        total += int(length) if (length := fields.get("length", "")).isdecimal() else 0
    if total > MAX_BUFFER_BYTES:
        raise HvxError(
            f"{name} has {total:,} bytes of weights, but the DSP can map under 2 GiB", hint="Split the model."
        )
    try:
        external_data_helper.load_external_data_for_model(model, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise HvxError(f"{name}: cannot read its external data: {error}") from None
