"""Kokoro-82M speaks, with all of its arithmetic on the DSP.

    python examples/speak.py "Hello world." -o hello.wav               # needs espeak-ng
    python examples/speak.py --phonemes "həlˈO wˈɜɹld." -o hello.wav

The model comes from Hugging Face, unless --models names a folder with kokoro.onnx and kokoro_tokenizer.json.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import wave
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download

import hvxdsl as hx

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
RATE = 24_000
BOUNDS = {"sequence_length": 256, "num_samples": 20 * RATE}


def find(folder: Path | None, name: str, on_hub: str) -> Path:
    return folder / name if folder else Path(hf_hub_download(REPOSITORY, on_hub))


def phonemise(text: str) -> str:
    if not shutil.which("espeak-ng"):
        raise click.UsageError("text needs espeak-ng; install it, or give --phonemes")
    command = ["espeak-ng", "-q", "--ipa", "-v", "en-us", "--stdin"]
    # espeak-ng drops punctuation, which Kokoro needs for its pauses.
    clauses = re.findall(r"([^,.;:!?]+)([,.;:!?]*)", text)
    spoken = (
        (subprocess.check_output(command, input=words, encoding="utf-8"), mark) for words, mark in clauses
    )
    return " ".join(" ".join(phonemes.split()) + mark for phonemes, mark in spoken)


def inputs_for(phonemes: str, tokenizer: Path, voice: Path, speed: float = 1.0) -> dict[str, np.ndarray]:
    vocabulary = json.loads(tokenizer.read_text("utf-8"))["model"]["vocab"]
    if unknown := sorted(set(phonemes).difference(vocabulary)):
        raise click.UsageError(f"Kokoro has no phoneme {unknown[0]!r}")
    if not 0 < len(phonemes) <= BOUNDS["sequence_length"] - 2:
        raise click.UsageError(f"give 1 to {BOUNDS['sequence_length'] - 2} phonemes, not {len(phonemes)}")
    # A voice has a style for each length of phrase.
    style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[len(phonemes)]
    ids = np.array([[0, *(vocabulary[each] for each in phonemes), 0]])
    return {"input_ids": ids, "style": style, "speed": np.array([speed], np.float32)}


def write_wav(path: Path, samples: np.ndarray) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.rint(np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())


@click.command(help=__doc__)
@click.argument("text")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--phonemes", is_flag=True, help="TEXT is phonemes already.")
@click.option("--voice", default="af_heart", help="A name on the hub, or a .bin file.")
@click.option("--speed", default=1.0, type=click.FloatRange(0.5, 2))
@click.option("--models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--device", default="sim", help="sim, local, adb or adb:SERIAL.")
def main(
    text: str, output: Path, phonemes: bool, voice: str, speed: float, models: Path | None, device: str
) -> None:
    try:
        styles = (
            Path(voice) if voice.endswith(".bin") else find(models, f"{voice}.bin", f"voices/{voice}.bin")
        )
        tokenizer = find(models, "kokoro_tokenizer.json", "tokenizer.json")
        inputs = inputs_for(text if phonemes else phonemise(text), tokenizer, styles, speed)
        click.echo("Compiling. The first time takes minutes, and so does simulating.", err=True)
        with hx.load(hx.compile(find(models, "kokoro.onnx", "onnx/model.onnx"), max=BOUNDS), device) as dsp:
            (samples,) = dsp(**inputs)["waveform"]
        write_wav(output, samples)
    except (hx.HvxError, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"{output}: {len(samples) / RATE:.2f} s")


if __name__ == "__main__":
    main()
