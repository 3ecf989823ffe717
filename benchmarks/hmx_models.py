"""Whole models on the matrix unit against onnxruntime, on four threads with 8 MiB of VTCM.

Run it with `python -m benchmarks.hmx_models FOLDER [PART...]`, on a folder that examples/export_models.py has
filled. The parts are the functions of PARTS, and each takes minutes. It exits with 1 if a goal is missed.
All times are modelled.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from benchmarks import models
from benchmarks.models import FEATURES, HARMONICS, HERTZ, expected_of, snr
from benchmarks.quantising import quantised
from examples import speak, transcribe
from hvxdsl.graph.nodes import Array
from hvxdsl.graph.reference import Reference

HELLO_WORLD = [2425, 1002]
_MOST_TOKENS = 8


class Figure(NamedTuple):
    what: str
    value: float
    least: float = -math.inf
    most: float = math.inf


def _run(model: Path | onnx.ModelProto, inputs: Mapping[str, Array], **options: Any) -> tuple[Array, float]:
    """Its one output, and the seconds that it took."""
    outputs, cycles = models.run(models.built(model, hmx=True, **{"vtcm": 8, **options}), inputs)
    (output,) = outputs.values()
    return output, cycles / HERTZ


def kokoro(folder: Path, vtcm: int = 8, speed: float = 30) -> Iterator[Figure]:
    path, inputs = folder / "kokoro.onnx", models.hello(folder)
    expected = expected_of(path, inputs)["waveform"]
    got, seconds = _run(path, inputs, max=models.KOKORO_BOUNDS, vtcm=vtcm)
    yield Figure("samples", got.size, expected.size, expected.size)
    yield Figure("times real time", got.size / speak.RATE / seconds, speed)
    yield Figure("dB of log-mel distance", models.log_mel_distance(got, expected), most=0.3)


def kokoro_in_4_mib(folder: Path) -> Iterator[Figure]:
    return kokoro(folder, 4, 0)


def vocoder(folder: Path) -> Iterator[Figure]:
    inputs = models.hello(folder)
    whole = inputs | expected_of(folder / "kokoro.onnx", inputs, FEATURES, HARMONICS, "waveform")
    model, bounds = models.kokoro_half(folder, "vocoder")
    got, seconds = _run(model, {each.name: whole[each.name] for each in model.graph.input}, max=bounds)
    yield Figure("times real time", got.size / speak.RATE / seconds, 60)
    yield Figure("dB", snr(got, whole["waveform"]), 40)


def whisper(folder: Path) -> Iterator[Figure]:
    """onnxruntime's decoder listens to our encoder."""
    (samples,) = expected_of(folder / "kokoro.onnx", models.hello(folder))["waveform"]
    path = folder / "whisper_encoder.onnx"
    inputs = {"input_features": transcribe.features(transcribe.resampled(samples, speak.RATE))}
    audio, seconds = _run(path, inputs)
    yield Figure("ms", seconds * 1e3, most=25)
    yield Figure("dB", snr(audio, expected_of(path, inputs)["last_hidden_state"]), 35)
    tokens = [*transcribe.PROMPT]
    while tokens[-1] != transcribe.END and len(tokens) < _MOST_TOKENS:
        logits = expected_of(
            folder / "whisper_decoder.onnx", {"input_ids": np.array([tokens]), "audio": audio}
        )
        tokens.append(int(logits["logits"].argmax()))
    heard = tokens[len(transcribe.PROMPT) :]
    yield Figure(f'for "Hello world", as it hears {heard}', heard[:2] == HELLO_WORLD, 1)


def resnet(folder: Path) -> Iterator[Figure]:
    path = folder / "resnet50.onnx"
    got, seconds = _run(path, models.image(0))
    yield Figure("ms", seconds * 1e3, most=5)
    yield Figure("dB", snr(got, expected_of(path, models.image(0))["logits"]), 35)


def resnet_int8(folder: Path) -> Iterator[Figure]:
    path, inputs = folder / "resnet50.onnx", models.image(0)
    model = quantised(onnx.load(path), map(models.image, range(1, 5)))
    got, seconds = _run(model, inputs, precision="int8")
    exact, theirs = (
        expected_of(path, inputs)["logits"],
        Reference(model, inputs, ["logits"])(inputs)["logits"],
    )
    yield Figure("ms", seconds * 1e3, most=2.5)
    yield Figure("dB against onnxruntime's quantised result", snr(got, theirs))
    yield Figure("dB against the float model", snr(got, exact))
    yield Figure("dB for onnxruntime against the float model", snr(theirs, exact))


PARTS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    each.__name__: each for each in (resnet, resnet_int8, whisper, vocoder, kokoro, kokoro_in_4_mib)
}


def main(folder: Path, parts: list[str]) -> int:
    misses = 0
    for part in parts or PARTS:
        print(part, flush=True)
        for figure in PARTS[part](folder):
            is_met = figure.least <= figure.value <= figure.most
            print(f"  {figure.value:.5g} {figure.what}" + ": MISSED" * (not is_met), flush=True)
            misses += not is_met
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
