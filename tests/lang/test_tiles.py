"""Tiles in the language, and the library's handling of the matrix unit."""

from dataclasses import replace

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.sim import Chip, Machine

HMX = "v73+hmx"


@hx.kernel
def product(k, dtype=hx.f16, rows=2, depth=3, columns=2):
    """On operands that are already in the layout of tiles."""
    a, c = k.tiles(dtype, (rows, depth)), k.tiles(dtype, (rows, columns))
    b = k.tiles(hx.f16 if dtype is hx.f16 else hx.i8, (columns, depth))
    table = k.scratch(hx.u32, (columns, 64), memory="vtcm")
    for name, tiles in {"a": a, "b": b, "table": table}.items():
        k.copy(tiles, k.input(name, tiles.dtype, tiles.shape))
    k.wait()
    k.multiply_tiles(c, a, b, table)
    k.copy(k.output("c", dtype, c.shape), c)
    k.wait()


def tiled(matrix, height, together):
    """As [row of tiles, column of tiles, vector, lane], where so many rows take turns."""
    rows, columns = len(matrix) // height, matrix.shape[1] // 32
    split = matrix.reshape(rows, -1, together, columns, 32).transpose(0, 3, 1, 4, 2)
    return split.reshape(rows, columns, -1, 128 // matrix.itemsize)


def test_halves_deeper_than_a_packet_and_across_256_kib():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype("f2") for shape in ((96, 50 * 32), (50 * 32, 64)))
    scale = np.repeat([1, -0.5], 32).astype("f2")
    table = np.pad(scale.view("u2").reshape(2, 32), ((0, 0), (0, 32)))
    with hx.load(product.build(target=HMX, rows=3, depth=50)) as dsp:
        c = dsp(a=tiled(a, 32, 2), b=tiled(b, 32, 2).swapaxes(0, 1), table=table)["c"]
    assert np.array_equal(c, tiled((a.astype(int) @ b.astype(int) * scale).astype("f2"), 32, 2))


def test_bytes():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (128, 96), "u1"), rng.integers(-128, 128, (96, 64), "i1")
    bias = rng.integers(0, 200_000, 64)
    table = np.hstack([np.full((2, 32), 0x3400), bias.reshape(2, 32)])
    with hx.load(product.build(target=HMX, dtype=hx.u8)) as dsp:
        c = dsp(a=tiled(a, 64, 1), b=tiled(b, 32, 4).swapaxes(0, 1), table=table)["c"]
    assert np.array_equal(c, tiled(np.clip((a.astype(int) @ b + bias) // 2048, 0, 255).astype("u1"), 64, 1))


def test_the_open_fails_without_a_free_unit_and_the_close_frees_it():
    library = product.build(target=HMX)
    for machine in (
        Machine(chip=replace(Chip.load(), hmx_units=0)),
        *(Machine(imports={name: None}) for name in ("HAP_power_set", "compute_resource_hmx_lock")),
    ):
        with pytest.raises(hx.HvxError, match="the matrix unit was not granted"):
            hx.load(library, machine=machine)
    machine = Machine()
    with hx.load(library, machine=machine), pytest.raises(hx.HvxError, match="another library holds it"):
        hx.load(library, machine=machine)
    assert not machine._processor.matrix_unit.voters
    hx.load(library, machine=machine).close()


def test_a_lock_that_is_refused_in_a_call_fails_the_call():
    answers = iter([0, -1])
    machine = Machine(imports={"compute_resource_hmx_lock": lambda call: next(answers)})
    library = product.build(target=HMX, rows=1, depth=1, columns=1)
    with hx.load(library, machine=machine) as dsp, pytest.raises(hx.HvxError, match="was not granted"):
        dsp(a=np.zeros((1, 1, 16, 64)), b=np.zeros((1, 1, 16, 64)), table=np.zeros((1, 64), "u4"))


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (
            lambda k, t: k.multiply_tiles(t, t, k.scratch(hx.f16, (2, 2, 16, 64))),
            "b must be two axes of k.tiles",
        ),
        (lambda k, t: k.multiply_tiles(t, t, k.tiles(hx.i8, (2, 2))), "tiles of f16"),
        (lambda k, t: k.multiply_tiles(t, t, k.tiles(hx.f16, (2, 3))), r"\[2, 2\], \[2, 2\], \[2, 3\]"),
        (lambda k, t: k.multiply_tiles(*[k.tiles(each, (1, 1)) for each in (hx.u8, hx.u8, hx.i8)]), "table"),
        (lambda k, t: k.multiply_tiles(t, t, k.tiles(hx.f16, (2, 2))), "one of the operands"),
        (lambda k, t: k.tiles(hx.f32, (1, 1)), "f16, u8 or i8"),
    ],
)
def test_mistakes(use, words):
    @hx.kernel
    def mistaken(k):
        use(k, k.tiles(hx.f16, (2, 2)))

    with pytest.raises(hx.HvxError, match=words):
        mistaken.build(target=HMX)


def test_it_is_off_unless_asked_for():
    with pytest.raises(hx.HvxError, match="--hmx"):
        product.build()
