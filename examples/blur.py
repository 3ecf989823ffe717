"""A 3x3 Gaussian blur of an 8-bit image. Try `hvx verify examples/blur.py:blur -p width=333`."""

import numpy as np

import hvxdsl as hx

LANES = hx.u8.lanes


@hx.kernel
def blur(k: hx.Builder, height: int = 32, width: int = 3840) -> None:
    """Blur by [1, 2, 1] / 4 each way, rounding to nearest. Beyond its edges the image is black."""
    image = k.input("image", hx.u8, (height, width))
    blurred = k.output("blurred", hx.u8, (height, width))

    def blur_row(r: hx.Scalar | int, neighbours: list[int]) -> None:
        def column_sums(t: hx.Scalar | int) -> hx.Pair:
            """Blurred downwards, with the even columns in .lo and the odd ones in .hi."""
            rows = [image.window(r + offset, t) for offset in neighbours]
            centre = hx.widening_multiply(image.window(r, t), 2)
            if len(rows) == 2:
                return hx.widening_add(*rows) + centre
            return hx.widen(rows[0]) + centre if rows else centre

        odd_before = k.var(hx.u16, 0)
        here = k.var(hx.u16, column_sums(0))
        for t in k.range(0, width, LANES):
            after = column_sums(t + LANES)
            even, odd = here.get().lo, here.get().hi
            left_of_even = hx.shift_lanes(odd_before, odd, hx.u16.lanes - 1)
            right_of_odd = hx.shift_lanes(even, after.lo, 1)
            both = even + odd
            sums = hx.Pair(left_of_even + even + both, both + odd + right_of_odd)
            blurred.vector[r, t] = hx.narrow(sums, hx.u8, shift=4, round=True)
            odd_before.set(odd)
            here.set(after)

    if height == 1:
        blur_row(0, [])
        return
    blur_row(0, [1])
    for r in k.range(1, height - 1):
        blur_row(r, [-1, 1])
    blur_row(height - 1, [-1])


@blur.reference()
def reference(image: np.ndarray) -> np.ndarray:
    framed = np.pad(image.astype(np.int32), 1)
    down = framed[:-2] + 2 * framed[1:-1] + framed[2:]
    return ((down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:] + 8) >> 4).astype(np.uint8)
