"""Whole models against onnxruntime, and their modelled cycles on four threads.

Run it with `python -m benchmarks.models FOLDER [PART...]`, on a folder that examples/export_models.py has
filled. The parts are the functions of PARTS. Each takes minutes.
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import hvxdsl as hx
from benchmarks.quantising import quantised
from examples import speak, transcribe
from hvxdsl.graph.driver import options_for, plan
from hvxdsl.graph.nodes import Array
from hvxdsl.graph.reference import Reference, nodes_between
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.sizes import most, product
from hvxdsl.graph.verification import verify_model
from hvxdsl.sim import Machine
from hvxdsl.verification.compare import Difference

HERTZ = 1401.6e6
# What four threads can do, in f32.
MULTIPLY_ADDS_A_CYCLE = 64
KOKORO_BOUNDS = {"sequence_length": 64, "num_samples": 120_000}
VTCM_MIB = 8
# Each with its speed. The last is about ten times as long as the one before it.
PHRASES = {
    "həlˈO wˈɜɹld.": 1.2225,
    "jˈɛs": 3.0,
    "ðə kwˈɪk bɹˈWn fˈɑks ʤˈʌmps ˈOvəɹ ðə lˈAzi dˈɔɡ.": 0.82,  # noqa: RUF001
}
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


def cpu_seconds(action: Callable[[], object]) -> float:
    before = sum(os.times()[:4])
    action()
    return sum(os.times()[:4]) - before


def built(model: Path | onnx.ModelProto, **options: Any) -> hx.Library:
    library = hx.compile(model, **{"vtcm": VTCM_MIB, **options})
    workspace = library.signature.variants[0].workspace_bytes
    print(f"  {len(library.code):,} bytes of code, {workspace:,} of workspace")
    return library


def run(library: hx.Library, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], int]:
    with Machine(check_races=False) as machine, hx.load(library, machine=machine) as dsp:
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


def _sentence(tokens: int) -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    mask = np.arange(tokens) < tokens - 8
    return {"input_ids": ids, "attention_mask": mask[None] * 1, "token_type_ids": 0 * ids}


def minilm(folder: Path) -> None:
    inputs = _sentence(128)
    compare(folder / "minilm.onnx", inputs, 1.434e9, max={"sequence_length": 128})
    ours = compare(folder / "minilm_quantized.onnx", inputs, max={"sequence_length": 128})
    exact, theirs = (
        expected_of(folder / f"minilm{kind}.onnx", inputs)["last_hidden_state"] for kind in ("", "_quantized")
    )
    print(
        f"  against the float model: {snr(ours, exact):.2f} dB, and onnxruntime {snr(theirs, exact):.2f} dB"
    )


def image(seed: int = 0) -> dict[str, Array]:
    return {"x": np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)}


def resnet(folder: Path) -> None:
    compare(folder / "resnet50.onnx", image(), 4.089e9)


def resnet_int8(folder: Path) -> None:
    """Quantised by onnxruntime, with u8 activations and i8 weights."""
    inputs = image()
    print("resnet50.onnx, quantised")
    model = quantised(onnx.load(folder / "resnet50.onnx"), [inputs])
    (got,) = run(built(model, precision="int8"), inputs)[0].values()
    (theirs,) = Reference(model, inputs, ["logits"])(inputs).values()
    (exact,) = expected_of(folder / "resnet50.onnx", inputs).values()
    print(f"  against the float model: {snr(got, exact):.2f} dB, and onnxruntime {snr(theirs, exact):.2f} dB")
    print(verify_model(plan(model, settings=Settings("int8")), options_for(4, None, None, 2), inputs))


def hello(folder: Path) -> dict[str, Array]:
    return _phrase(folder, next(iter(PHRASES)))


def _phrase(folder: Path, phonemes: str) -> dict[str, Array]:
    return speak.inputs_for(
        phonemes, folder / "kokoro_tokenizer.json", folder / "af_heart.bin", PHRASES[phonemes]
    )


def _heard(folder: Path) -> Array:
    """What `kokoro` left."""
    return transcribe.features(transcribe.read_wav(folder / "hello.wav"))


def whisper(folder: Path) -> None:
    audio = compare(folder / "whisper_encoder.onnx", {"input_features": _heard(folder)}, 18.47e9)
    path, tokens = folder / "whisper_decoder.onnx", [*transcribe.PROMPT]
    print(path.name)
    library = built(path, max={"tokens": transcribe.MOST_TOKENS})
    while tokens[-1] != transcribe.END and len(tokens) < 20:
        inputs = {"input_ids": np.array([tokens]), "audio": audio}
        logits = run(library, inputs)[0]["logits"]
        print(f"  {snr(logits, expected_of(path, inputs)['logits']):.1f} dB")
        tokens.append(int(logits.argmax()))
    print(f"  It hears {transcribe.text_of(tokens, folder / 'whisper_vocab.json')!r}")


def whisper_erf(folder: Path) -> None:
    compare(folder / "whisper_encoder_erf.onnx", {"input_features": _heard(folder)}, 18.47e9)


def kokoro_build(folder: Path) -> None:
    """The whole command, against that for r0sub0. Each first build has an empty cache."""
    bounds = [f"--max={name}={most}" for name, most in KOKORO_BOUNDS.items()]
    kokoro = "compile", folder.resolve() / "kokoro.onnx", *bounds, f"--vtcm={VTCM_MIB}"
    with tempfile.TemporaryDirectory() as scratch:

        def seconds(*arguments: object) -> float:
            command = [sys.executable, "-m", "hvxdsl", *map(str, arguments), "-o", f"{scratch}/lib.so"]
            environment = os.environ | {"HVXDSL_CACHE": scratch}
            return cpu_seconds(lambda: subprocess.run(command, env=environment, check=True))

        unit, cold, warm = seconds("emit", "r0sub0"), seconds(*kokoro), seconds(*kokoro)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"  CPU seconds: r0sub0 {unit:.1f}, Kokoro {cold:.0f} cold and {warm:.0f} warm; {peak:.1f} GiB")


def live_bytes(lives: Iterable[tuple[Hashable, int, Iterable[Hashable]]]) -> int:
    """The most at once, from each result in order, with its bytes and what it reads."""
    order, live, peak = [*lives], dict[Hashable, int](), 0
    last = {each: at for at, (_, _, reads) in enumerate(order) for each in reads}
    for at, (result, nbytes, _) in enumerate(order):
        live[result] = nbytes
        peak = max(peak, sum(live.values()))
        live = {each: size for each, size in live.items() if last.get(each, at) > at}
    return peak


def kokoro(folder: Path) -> None:
    """It leaves the first phrase in hello.wav, for `whisper`."""
    print("kokoro.onnx")
    steps = plan(folder / "kokoro.onnx", maxima=KOKORO_BOUNDS).steps
    live = live_bytes(
        (step.result, 4 * most(product(step.result.shape)), [x.node for x in step.reads]) for step in steps
    )
    library = built(folder / "kokoro.onnx", max=KOKORO_BOUNDS)
    share = library.signature.variants[0].workspace_bytes / live
    print(f"  {share:.2f}x the {live:,} bytes of tensors that are live at once, without padding")
    for number, phonemes in enumerate(PHRASES):
        inputs = _phrase(folder, phonemes)
        outputs, cycles = run(library, inputs)
        got, expected = outputs["waveform"], expected_of(folder / "kokoro.onnx", inputs)["waveform"]
        assert got.shape == expected.shape, f"the shape is {got.shape}, not {expected.shape}"
        speed = got.size / speak.RATE * HERTZ / cycles
        print(
            f"  {phonemes} {got.size:,} samples, log-mel {log_mel_distance(got, expected):.3f} dB, "
            f"{speed:.2f}x real time"
        )
        if not number:
            speak.write_wav(folder / "hello.wav", got)


def threads(folder: Path) -> None:
    inputs = _sentence(21)
    libraries = (built(folder / "minilm.onnx", max={"sequence_length": 128}, threads=n) for n in range(1, 5))
    results = {run(each, inputs)[0]["last_hidden_state"].tobytes() for each in libraries}
    print(f"  MiniLM gives {len(results)} distinct results on 1 to 4 threads")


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
    each.__name__: each
    for each in (
        minilm,
        resnet,
        resnet_int8,
        kokoro,
        kokoro_halves,
        kokoro_build,
        whisper,
        whisper_erf,
        threads,
    )
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
