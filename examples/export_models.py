"""Fills a folder with the models that the examples and benchmarks use, from Hugging Face.

    python examples/export_models.py FOLDER [kokoro] [minilm] [whisper] [resnet]

Whisper and ResNet-50 are exported from PyTorch, and need `pip install torch transformers onnxscript`.
"""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import click
from huggingface_hub import hf_hub_download

KOKORO, MINILM, WHISPER = (
    "onnx-community/Kokoro-82M-v1.0-ONNX",
    "Xenova/all-MiniLM-L6-v2",
    "openai/whisper-tiny",
)
FILES = {
    "kokoro": [
        ("kokoro.onnx", KOKORO, "onnx/model.onnx"),
        ("kokoro_tokenizer.json", KOKORO, "tokenizer.json"),
        ("af_heart.bin", KOKORO, "voices/af_heart.bin"),
    ],
    "minilm": [
        ("minilm.onnx", MINILM, "onnx/model.onnx"),
        ("minilm_quantized.onnx", MINILM, "onnx/model_quantized.onnx"),
    ],
    "whisper": [("whisper_vocab.json", WHISPER, "vocab.json")],
    "resnet": [],
}


def export_whisper(folder: Path) -> None:
    import torch
    from transformers import WhisperForConditionalGeneration

    whisper = WhisperForConditionalGeneration.from_pretrained(WHISPER, attn_implementation="eager").eval()

    class NextToken(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.decoder, self.head = whisper.model.decoder, whisper.proj_out

        def forward(self, input_ids: Any, audio: Any) -> Any:
            return self.head(self.decoder(input_ids, encoder_hidden_states=audio, use_cache=False)[0][:, -1])

    encoder, example = whisper.model.encoder, (torch.zeros(1, 80, 3000),)
    names = {"input_names": ["input_features"], "output_names": ["last_hidden_state"]}
    torch.onnx.export(encoder, example, folder / "whisper_encoder.onnx", **names)
    # The older exporter spells GELU out with Erf.
    torch.onnx.export(
        encoder, example, folder / "whisper_encoder_erf.onnx", dynamo=False, opset_version=17, **names
    )
    torch.onnx.export(
        NextToken().eval(),
        (torch.zeros(1, 5, dtype=torch.int64), torch.zeros(1, 1500, 384)),
        folder / "whisper_decoder.onnx",
        output_names=["logits"],
        dynamic_shapes={"input_ids": {1: torch.export.Dim("tokens", max=448)}, "audio": None},
    )


def export_resnet(folder: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    resnet = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(
        resnet,
        (torch.zeros(1, 3, 224, 224),),
        folder / "resnet50.onnx",
        input_names=["x"],
        output_names=["logits"],
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("models", nargs=-1, type=click.Choice(list(FILES)))
def main(folder: Path, models: tuple[str, ...]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for model in models or FILES:
        for name, repository, path in FILES[model]:
            shutil.copyfile(hf_hub_download(repository, path), folder / name)
        if export := {"whisper": export_whisper, "resnet": export_resnet}.get(model):
            export(folder)


if __name__ == "__main__":
    main()
