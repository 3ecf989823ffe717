"""Whole models against onnxruntime, and their modelled cycles on four threads.

Run it with `python -m benchmarks.models FOLDER [PART...]`, on a folder that examples/export_models.py has
filled. The parts are the functions of PARTS. Each takes minutes.
"""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import hvxdsl as hx
from examples import speak, transcribe
from hvxdsl.graph.nodes import Array
from hvxdsl.graph.reference import Reference, nodes_between
from hvxdsl.verification.compare import Difference

HERTZ = 1401.6e6
# What four threads can do, in f32.
MULTIPLY_ADDS_A_CYCLE = 64
KOKORO_BOUNDS = {"sequence_length": 64, "num_samples": 120_000}
PHRASES = {"həlˈO wˈɜɹld.": 1.2225, "jˈɛs.": 1.5, "ɡˈʊd mˈɔɹnɪŋ, sˈæm!": 1.3}
FEATURES, PITCH = "/decoder/decoder/decode.3/Div_4_output_0", "/decoder/decoder/Unsqueeze_output_0"
HARMONICS = "/decoder/decoder/generator/Concat_3_output_0"


def snr(got: Array, expected: Array) -> float:
    assert got.shape == expected.shape, f"the shape is {got.shape}, not {expected.shape}"
    difference = Difference.between(got, expected)
    return difference.snr_db or (-np.inf if difference.differing else np.inf)


def log_mel_distance(got: Array, expected: Array) -> float:
    """The mean difference in dB over 80 mel bands, both floored at 60 dB under the reference's peak."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(speak.RATE / 2 / 700), 82))
    hertz = np.fft.rfftfreq(1024, 1 / speak.RATE)
    filters = np.array([np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(80)])
    frames = (np.lib.stride_tricks.sliding_window_view(each.ravel(), 1024)[::256] for each in (got, expected))
    ours, theirs = (np.abs(np.fft.rfft(each * np.hanning(1025)[:-1])) ** 2 @ filters.T for each in frames)
    floor = theirs.max() * 1e-6
    return float(np.abs(10 * np.log10(np.maximum(ours, floor) / np.maximum(theirs, floor))).mean())


def built(model: Path | onnx.ModelProto, **options: Any) -> hx.Library:
    before = sum(os.times()[:4])
    library = hx.compile(model, **options)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        f"  built in {sum(os.times()[:4]) - before:.0f} s of CPU, {peak / 2**20:.1f} GiB so far: "
        f"{len(library.code):,} bytes of code, {library.signature.variants[0].workspace_bytes:,} of workspace"
    )
    return library


def run(library: hx.Library, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], int]:
    with hx.load(library) as dsp:
        outputs = dsp(**inputs)
        print(f"  {dsp.last.cycles:,} modelled cycles, {dsp.last.core_cycles:,} with free memory")
        return outputs, dsp.last.cycles or 0


def expected_of(path: Path, inputs: Mapping[str, Array], *outputs: str) -> dict[str, Array]:
    model = onnx.load(path)
    return Reference(model, inputs, outputs or [each.name for each in model.graph.output])(inputs)


def compare(path: Path, inputs: Mapping[str, Array], multiply_adds: float = 0, **options: Any) -> Array:
    print(path.name)
    outputs, cycles = run(built(path, **options), inputs)
    ((name, got),) = outputs.items()
    share = (
        f", {multiply_adds / MULTIPLY_ADDS_A_CYCLE / cycles:.1%} of the multipliers' bound"
        if multiply_adds
        else ""
    )
    print(f"  {snr(got, expected_of(path, inputs)[name]):.1f} dB{share}")
    return got


def minilm(folder: Path) -> None:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": (np.arange(128) < 120)[None] * 1, "token_type_ids": 0 * ids}
    compare(folder / "minilm.onnx", inputs, 1.434e9, max={"sequence_length": 128})
    ours = compare(folder / "minilm_quantized.onnx", inputs, max={"sequence_length": 128})
    exact, theirs = (
        expected_of(folder / f"minilm{kind}.onnx", inputs)["last_hidden_state"] for kind in ("", "_quantized")
    )
    print(
        f"  against the float model: {snr(ours, exact):.2f} dB, and onnxruntime {snr(theirs, exact):.2f} dB"
    )


def resnet(folder: Path) -> None:
    compare(
        folder / "resnet50.onnx",
        {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)},
        4.089e9,
    )


def hello(folder: Path) -> dict[str, Array]:
    return _phrase(folder, next(iter(PHRASES)))


def _phrase(folder: Path, phonemes: str) -> dict[str, Array]:
    return speak.inputs_for(
        phonemes, folder / "kokoro_tokenizer.json", folder / "af_heart.bin", PHRASES[phonemes]
    )


def whisper(folder: Path) -> None:
    (samples,) = expected_of(folder / "kokoro.onnx", hello(folder))["waveform"]
    inputs = {"input_features": transcribe.features(transcribe.resampled(samples, speak.RATE))}
    for name in ("whisper_encoder_erf.onnx", "whisper_encoder.onnx"):
        audio = compare(folder / name, inputs, 18.47e9)
    inputs = {"input_ids": np.array([transcribe.PROMPT]), "audio": audio}
    compare(folder / "whisper_decoder.onnx", inputs, max={"tokens": transcribe.MOST_TOKENS})


def kokoro(folder: Path) -> None:
    """It leaves the first phrase in hello.wav, for examples/transcribe.py."""
    print("kokoro.onnx")
    library = built(folder / "kokoro.onnx", max=KOKORO_BOUNDS)
    for number, phonemes in enumerate(PHRASES):
        inputs = _phrase(folder, phonemes)
        (outputs, cycles), expected = (
            run(library, inputs),
            expected_of(folder / "kokoro.onnx", inputs)["waveform"],
        )
        got = outputs["waveform"]
        assert got.shape == expected.shape, f"the shape is {got.shape}, not {expected.shape}"
        speed = got.size / speak.RATE * HERTZ / cycles
        print(
            f"  {phonemes} {got.size:,} samples, log-mel {log_mel_distance(got, expected):.3f} dB, "
            f"{speed:.2f}x real time"
        )
        if not number:
            speak.write_wav(folder / "hello.wav", got)


def kokoro_half(folder: Path, half: str) -> tuple[onnx.ModelProto, dict[str, int]]:
    """The "trunk" or the "vocoder", and its bounds."""
    model = onnx.load(folder / "kokoro.onnx")
    declared = {each.name: each for each in model.graph.input}
    inputs, outputs, bounds = {
        "trunk": ([*declared], [FEATURES, PITCH], {"sequence_length": 64, f"{FEATURES}:2": 400}),
        "vocoder": ([FEATURES, HARMONICS, "style"], ["waveform"], {"frames": 400, "hops": 24_001}),
    }[half]
    declared[FEATURES] = helper.make_tensor_value_info(FEATURES, 1, [1, 512, "frames"])
    declared[HARMONICS] = helper.make_tensor_value_info(HARMONICS, 1, [1, 22, "hops"])
    nodes = [model.graph.node[index] for index in nodes_between(model.graph, inputs, outputs)[0]]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(
        nodes, half, [declared[name] for name in inputs], results, model.graph.initializer
    )
    return helper.make_model(graph, opset_imports=model.opset_import), bounds


def kokoro_halves(folder: Path) -> None:
    calls = [_phrase(folder, phonemes) for phonemes in list(PHRASES)[:2]]
    whole = [
        each | expected_of(folder / "kokoro.onnx", each, FEATURES, PITCH, HARMONICS, "waveform")
        for each in calls
    ]
    for half in ("trunk", "vocoder"):
        print(f"Kokoro's {half}")
        model, bounds = kokoro_half(folder, half)
        library = built(model, max=bounds)
        for tensors in whole:
            got, _ = run(library, {each.name: tensors[each.name] for each in model.graph.input})
            print("  " + ", ".join(f"{snr(got[name], tensors[name]):.1f} dB" for name in got))


PARTS: dict[str, Callable[[Path], None]] = {
    each.__name__: each for each in (minilm, resnet, whisper, kokoro, kokoro_halves)
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
