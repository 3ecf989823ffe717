"""An f32 matrix product in register tiles. Try `hvx verify examples/matmul.py:matmul -p cols=77`."""

import numpy as np

import hvxdsl as hx

LANES = hx.f32.lanes


@hx.kernel(choices={"tile_rows": (1, 2, 3, 4), "tile_vectors": (2, 4, 6, 8)})
def matmul(
    k: hx.Builder,
    rows: int = 32,
    inner: int = 256,
    cols: int = 256,
    tile_rows: int = 2,
    tile_vectors: int = 8,
) -> None:
    """c = a @ b."""
    a = k.input("a", hx.f32, (rows, inner))
    b = k.input("b", hx.f32, (inner, cols))
    c = k.output("c", hx.f32, (rows, cols))

    def tile(top: hx.Scalar | int, left: hx.Scalar | int, height: int, vectors: int) -> None:
        # Broadcasting an element of a takes a multiplier too, so each should serve several vectors of b.
        sums = {(i, j): k.var(hx.f32, 0.0) for i in range(height) for j in range(vectors)}
        for n in k.range(inner):
            for i, j in sums:
                # Padding in b reaches only the padding of c, which the store clears.
                sums[i, j] += b.padded().vector[n, left + j * LANES] * a[top + i, n]
        for (i, j), total in sums.items():
            c.vector[top + i, left + j * LANES] = total

    def band(top: hx.Scalar | int, height: int) -> None:
        whole_tiles, spare_vectors = divmod(-(-cols // LANES), tile_vectors)
        width = tile_vectors * LANES
        if whole_tiles:
            for left in k.range(0, whole_tiles * width, width):
                tile(top, left, height, tile_vectors)
        if spare_vectors:
            tile(top, whole_tiles * width, height, spare_vectors)

    spare_rows = rows % tile_rows
    if rows >= tile_rows:
        for top in k.range(0, rows - spare_rows, tile_rows):
            band(top, tile_rows)
    if spare_rows:
        band(rows - spare_rows, spare_rows)


@matmul.reference(snr_db=110.0)
def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b
