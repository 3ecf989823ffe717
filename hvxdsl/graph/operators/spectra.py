"""The short-time Fourier transform, as a product with its basis."""

from __future__ import annotations

import numpy as np

from hvxdsl.graph import products
from hvxdsl.graph.graph import Graph, known
from hvxdsl.graph.nodes import FLOAT, Array, UnsupportedError
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.views import View

# Up to this length, a chirp's angles in f32 move a spectrum by about 1e-6 of its size.
_LONGEST_CHIRP = 32


def _basis(size: int, bins: int) -> Array:
    """Vocoders take the phase of bins that hold nothing but rounding error, and that colours their sound.

    So where it costs little accuracy, we round as onnxruntime does. Unless the length is a power of two, it
    uses Bluestein's identity 2nk = n^2 + k^2 - (k - n)^2, with each angle in f32.
    """
    n, k = np.ogrid[:size, :bins]
    if size > _LONGEST_CHIRP or size.bit_count() == 1:
        return np.asarray(np.exp(-2j * np.pi / size * (n * k % size)))
    steps = np.arange(size, dtype=FLOAT)
    chirp = (np.float32(np.pi) * steps * steps / np.float32(size)).astype(float)
    return np.asarray(np.exp(-1j * (chirp[n] + chirp[k] - chirp[abs(k - n)])))


@operator("STFT")
def stft(
    g: Graph, x: View, step: View, window: View | None = None, length: View | None = None, onesided: int = 1
) -> View:
    if window is None and length is None:
        raise UnsupportedError("needs a window or a frame length")
    hop, size = (
        known(step, "steps").item(),
        known(g.constant(window.count) if window is not None else length, "frame lengths").item(),
    )
    x = x.pick([0, 1, None]) if x.rank == 2 else x
    g.require_at_least(x.shape[1], size, f"needs at least {size} samples")
    frames = x.windows(1, (x.shape[1] - size) // hop + 1, hop, size)
    bins = size // 2 + 1 if onesided else size
    waves = _basis(size, bins)
    cosines, sines = waves.real, waves.imag
    total = None
    for part, basis in zip(
        range(2 if x.shape[2] == 2 else 1), ([cosines, sines], [-sines, cosines]), strict=False
    ):
        matrix = g.constant(np.hstack(basis), FLOAT)
        term = products.matmul(
            g, frames.at(2, part), matrix if window is None else matrix * window.pick([0, None])
        )
        total = term if total is None else total + term
    assert total is not None
    return g.reshape(total, (*total.shape[:2], 2, bins)).moved(-1, -2)
