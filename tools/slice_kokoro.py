"""Cuts golden/kokoro/*.npz from the full-size captures: python -m tools.slice_kokoro FOLDER."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).resolve().parent.parent / "golden" / "kokoro"


def main(folder: Path) -> None:
    block, expected = np.load(folder / "resblock3_inputs.npz"), np.load(folder / "resblock3_expected.npz")
    x = block["x"]
    first = {name: block[f"{name}1"][0] for name in ("gamma", "beta", "alpha")}
    hardest = [np.abs(first["alpha"]).argmin(), (np.abs(x.mean(1)) / x.std(1)).argmax()]
    np.savez_compressed(
        GOLDEN / "adain_snake.npz",
        x=x[hardest],
        expected=expected["adain_snake"][hardest],
        **{name: values[hardest] for name, values in first.items()},
    )
    narrow = {name: block[name][:, :16] for name in block.files if name != "x"}
    narrow.update({name: narrow[name][:, :, :16] for name in ("w1", "w2")})
    np.savez_compressed(GOLDEN / "resblock.npz", x=x[:16, 3000:3500], **narrow)

    dense = np.load(folder / "upsample6.npz")
    # The last 3 outputs of 24 frames would need the 25th.
    np.savez_compressed(
        GOLDEN / "upsample6.npz",
        x=dense["x"][:, :24],
        w=dense["w"][:, :2],
        b=dense["b"][:2],
        expected=dense["expected"][:2, : 24 * 6 - 3],
    )
    depthwise = np.load(folder / "depthwise_upsample2.npz")
    np.savez_compressed(
        GOLDEN / "depthwise_upsample2.npz", **{name: depthwise[name][:16] for name in depthwise}
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
