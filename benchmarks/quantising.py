"""Quantising a model as onnxruntime's users do."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from benchmarks.workloads import Array


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[Mapping[str, Array]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, Array] | None:
        return next(self._samples, None)


def quantised(
    model: onnx.ModelProto,
    samples: Iterable[Mapping[str, Array]],
    form: str = "QDQ",
    activations: str = "QUInt8",
    **options: Any,
) -> onnx.ModelProto:
    """`form` is "QDQ" or "QOperator". The weights are i8, by default with a scale for each channel."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Samples(samples),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            **{"per_channel": True, **options},
        )
        return onnx.load(target)
