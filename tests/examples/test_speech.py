"""The examples that speak and listen, on tiny models with the interfaces of Kokoro and Whisper."""

import json
import os
import subprocess
import wave

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

from examples import speak, transcribe
from hvxdsl.fastrpc.shim import Shim
from tests.cli.running import hvx
from tests.graph.support import Model, reference
from tests.oracles import ROOT, tool


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def kokoro(folder):
    """Each phoneme lasts for as many frames as its id, and the style sets the pitch."""
    m = Model()
    ids, style = m.input("input_ids", [1, "sequence_length"], "i8"), m.input("style", [1, 256])
    durations = m.Gather(np.arange(300), ids, name='a "table"??/ü')
    samples = m.Cast(m.Range(0, m.Mul(m.ReduceSum(durations, keepdims=0), 600), 1), to=1)
    pitch = m.Mul(m.Slice(style, [0], [1], [1]), m.input("speed", [1]))
    m.Sin(m.Mul(samples, pitch), outputs=["waveform"])
    model = m.proto(helper.make_tensor_value_info("waveform", 1, [1, "num_samples"]))
    onnx.save(model, "kokoro.onnx")
    (folder / "kokoro_tokenizer.json").write_text(json.dumps({"model": {"vocab": {"h": 1, "ə": 2}}}))
    voice = m.random(510, 1, 256, scale=0.01)
    voice.tofile("af_heart.bin")
    inputs = {"input_ids": np.array([[0, 1, 2, 0]]), "style": voice[2], "speed": np.float32([1])}
    return reference(model, inputs)["waveform"][0]


def test_speak_writes_what_onnxruntime_computes(kokoro):
    def run(phonemes):
        return CliRunner().invoke(speak.main, ["--phonemes", phonemes, "--models", ".", "-o", "out.wav"])

    assert run("hə").exit_code == 0
    with wave.open("out.wav") as file:
        assert file.getframerate() == 24_000
        np.testing.assert_allclose(np.frombuffer(file.readframes(-1), "<i2"), kokoro * 32767, atol=1)
    assert "Kokoro has no phoneme 'x'" in run("hx").output


def test_the_c_app_speaks_and_says_why_a_call_failed(kokoro):
    bounds = (f"--max={name}={most}" for name, most in speak.BOUNDS.items())
    hvx("compile", "kokoro.onnx", *bounds, "-o", "libkokoro_skel.so", "-o", "kokoro.h")
    with Shim() as shim:

        def run(*command):
            environment = shim.environment({"PATH": os.environ["PATH"]})
            return subprocess.run([*map(str, command)], env=environment, capture_output=True)

        flags = "-Wall", "-Wextra", "-Werror", "-I."
        assert run(tool("cc"), *flags, ROOT / "examples" / "speak.c", "-lcdsprpc").stderr == b""
        spoken = np.frombuffer(run("./a.out", "af_heart.bin", 1, 2).stdout, "f4")
        np.testing.assert_allclose(spoken, kokoro, atol=1e-5)
        assert '"a "table"??/ü" (Gather) has an index' in run("./a.out", "af_heart.bin", 300).stderr.decode()
        assert b"num_samples=480000 bounds, must be" in run("./a.out", "af_heart.bin", 299, 299, 299).stderr


def test_features_are_those_of_whispers_own_extractor():
    """The figures are from WhisperFeatureExtractor in transformers."""
    chirp = np.sin(np.arange(8000) ** 2 * 1.9e-4) * 0.3
    features = transcribe.features(chirp)
    assert features.shape == (1, 80, 3000)
    expected = [1.23472, 1.11715, 1.10800, -0.76324]
    np.testing.assert_allclose(features[0, [3, 30, 70, 79], [1, 7, 36, 2000]], expected, atol=1e-4)


def test_transcribe_decodes_until_the_end(folder):
    """The decoder looks the next token up from the last, and scales its logits by one of the features."""
    m = Model()
    m.Slice(m.input("input_features", [1, 80, 3000]), [0, 0], [1, 1], [1, 2], outputs=["last_hidden_state"])
    m.save("whisper_encoder.onnx", "last_hidden_state")
    m = Model()
    following = np.full(transcribe.PROMPT[-1] + 1, transcribe.END)
    following[[transcribe.PROMPT[-1], 1]] = 1, 2
    last = m.Gather(m.input("input_ids", [1, "tokens"], "i8"), -1, axis=1)
    wanted = m.Cast(m.Equal(np.arange(len(following)), m.Gather(following, last)), to=1)
    m.Mul(wanted, m.input("audio", [1, 1, 1]), outputs=["logits"])
    m.save("whisper_decoder.onnx", "logits")
    (folder / "whisper_vocab.json").write_text(json.dumps({"ĠHello": 1, "ĠcafÃ©": 2}))
    speak.write_wav(folder / "in.wav", np.full(2400, 0.5))
    assert CliRunner().invoke(transcribe.main, ["in.wav", "--models", "."]).output == "Hello café\n"
    (folder / "bad.wav").write_text("text")
    assert "is not a WAV file" in CliRunner().invoke(transcribe.main, ["bad.wav", "--models", "."]).output
