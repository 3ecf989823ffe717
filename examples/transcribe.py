"""Whisper listens, with its encoder and decoder on the DSP.

python examples/export_models.py models whisper
python examples/transcribe.py hello.wav --models models
"""

from __future__ import annotations

import json
import wave
from pathlib import Path

import click
import numpy as np

import hvxdsl as hx

RATE, SECONDS = 16_000, 30
WINDOW, HOP, BANDS = 400, 160, 80
# Start, English, transcribe, no timestamps.
PROMPT = (50258, 50259, 50359, 50363)
END = 50257
MOST_TOKENS = 448


def read_wav(path: Path) -> np.ndarray:
    """Mono, at Whisper's rate."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2 or not 0 < file.getnframes() <= SECONDS * file.getframerate():
            raise click.UsageError(f"{path} must hold up to {SECONDS} s of 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        return resampled(frames.mean(axis=1) / 32768, file.getframerate())


def resampled(samples: np.ndarray, rate: int) -> np.ndarray:
    count = round(len(samples) * RATE / rate)
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def features(samples: np.ndarray) -> np.ndarray:
    """The log-mel spectrogram that Whisper was trained on, whose mel scale is linear below 1 kHz."""
    padded = np.pad(np.pad(samples, (0, RATE * SECONDS - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz, corners = np.fft.rfftfreq(WINDOW, 1 / RATE), np.lib.stride_tricks.sliding_window_view(edges, 3)
    filters = np.array([np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners])
    logs = np.log10(np.maximum(filters @ power.T, 1e-10))
    return ((np.maximum(logs, logs.max() - 8) + 4) / 4).astype(np.float32)[None]


def listen(samples: np.ndarray, models: Path, device: str = "sim") -> list[int]:
    """Greedy decoding. The tokens that follow the prompt."""
    with hx.load(hx.compile(models / "whisper_encoder.onnx"), device) as encoder:
        audio = encoder(input_features=features(samples))["last_hidden_state"]
    tokens = [*PROMPT]
    with hx.load(hx.compile(models / "whisper_decoder.onnx", max={"tokens": MOST_TOKENS}), device) as decoder:
        while tokens[-1] != END and len(tokens) <= MOST_TOKENS:
            tokens.append(int(decoder(input_ids=[tokens], audio=audio)["logits"].argmax()))
    return tokens[len(PROMPT) :]


def text_of(tokens: list[int], vocabulary: Path) -> str:
    """The vocabulary spells each unprintable byte as a character from 256 on."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [each for each in range(256) if each not in plain]
    byte_of = {chr(each): each for each in plain} | {chr(256 + at): each for at, each in enumerate(others)}
    pieces = {number: piece for piece, number in json.loads(vocabulary.read_text("utf-8")).items()}
    return bytes(byte_of[each] for token in tokens if token < END for each in pieces[token]).decode(
        errors="replace"
    )


@click.command(help=__doc__)
@click.argument("audio", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--models", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--device", default="sim", help="sim, local, adb or adb:SERIAL.")
def main(audio: Path, models: Path, device: str) -> None:
    try:
        click.echo(text_of(listen(read_wav(audio), models, device), models / "whisper_vocab.json").strip())
    except (wave.Error, EOFError) as error:
        raise click.ClickException(f"{audio} is not a WAV file of 16-bit samples: {error}") from None
    except (hx.HvxError, OSError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
