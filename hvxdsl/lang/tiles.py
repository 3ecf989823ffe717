"""The half of `k` that uses the matrix unit. A tile is the last two axes of a tensor in VTCM: its vectors."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Argument, Op, Pseudo
from hvxdsl.lang.declarations import Declarations
from hvxdsl.lang.sizes import Shape, scaled
from hvxdsl.lang.tensors import Tensor
from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import DType, f16, i8, u8, u32
from hvxdsl.lang.values.numeric import Vector, describe
from hvxdsl.skel import hmx

_FIRST_ARCH, _SEGMENTED_RANK = 73, 5
_BYTES = {f16: hmx.TILE_BYTES, u8: hmx.TILE_BYTES, i8: hmx.BYTE_WEIGHT_BYTES}
_TABLE_WORDS, _HALF_ONE = 64, 0x3C00


def _tile_shape(dtype: DType) -> tuple[int, int]:
    return _BYTES[dtype] // VECTOR_BYTES, dtype.lanes


def _require_tiles(name: str, given: object, dtypes: tuple[DType, ...]) -> None:
    if not (
        isinstance(given, Tensor)
        and given.dtype in dtypes
        and given._storage.buffer.in_vtcm
        and [each.known for each in (*given._sizes[2:], *given._steps[2:])]
        == [*_tile_shape(given.dtype), given.dtype.lanes, 1]
    ):
        wanted = " or ".join(map(str, dtypes))
        raise mistake(f"{name} must be two axes of k.tiles of {wanted}, but is {describe(given)}")
    tile = _BYTES[given.dtype] // given.dtype.size
    if name != "c" and given._steps[1].known != tile and given.max_shape[1] > 1:
        raise mistake(f"the tiles along the second axis of {name} must be adjacent")


def _stride(tensor: Tensor, axis: int) -> Linear:
    return tensor._steps[axis] * tensor.dtype.size


class MatrixUnit(Declarations):
    def _require_unit(self) -> None:
        target = self._recorder.target
        if not target.hmx or target.arch < _FIRST_ARCH:
            raise mistake(
                f"tiles need the matrix unit of v{_FIRST_ARCH} or later, which the target lacks",
                "Allow it with --hmx, or @hx.kernel(hmx=True).",
            )

    def tiles(self, dtype: DType, shape: Shape, per_thread: bool = False) -> Tensor:
        """Scratch in VTCM with a tile at each index: f16, u8 activations or i8 weights."""
        self._require_unit()
        if dtype not in _BYTES or not isinstance(shape, tuple | list):
            raise mistake(f"k.tiles needs f16, u8 or i8 and a shape, but got {dtype!r} and {describe(shape)}")
        return self.scratch(dtype, (*shape, *_tile_shape(dtype)), per_thread=per_thread, memory="vtcm")

    def multiply_tiles(self, c: Tensor, a: Tensor, b: Tensor, table: Tensor | None = None) -> None:
        """`c[i, j]` is the sum over `t` of `a[i, t] @ b[j, t]`, converted by `table[j]`.

        With a third axis, `a[i]` is the segments `a[i, s]` one after another.
        """
        self._require_unit()
        segments, between = Linear(1), Linear(0)
        if isinstance(a, Tensor) and len(a.shape) == _SEGMENTED_RANK:
            segments, between = a._sizes[1], _stride(a, 1)
            a = a.view((a.shape[0], *a.shape[2:]), strides=(a.strides[0], *a.strides[2:]))
        _require_tiles("a", a, (f16, u8))
        _require_tiles("b", b, (f16 if a.dtype is f16 else i8,))
        _require_tiles("c", c, (a.dtype,))
        table = self._identity() if table is None and a.dtype is f16 else table
        if not (
            isinstance(table, Tensor)
            and table._storage.buffer.in_vtcm
            and table.dtype is u32
            and [each.known for each in (*table._sizes[1:], *table._steps[1:])] == [_TABLE_WORDS, 1]
        ):
            raise mistake(f"the table must be u32 [columns, {_TABLE_WORDS}] in VTCM, not {describe(table)}")
        (rows, columns), depth, is_shared = c._sizes[:2], a._sizes[1], table._sizes[0].known == 1
        matching = [
            (rows, a._sizes[0]),
            (columns, b._sizes[0]),
            (scaled(self._recorder, segments, depth), b._sizes[1]),
        ]
        if any((x - y).known for x, y in [*matching, *[(columns, table._sizes[0])] * (not is_shared)]):
            shapes = ", ".join(str([*each.max_shape[:2]]) for each in (c, a, b))
            raise mistake(
                f"the tiles must be [m, n], [m, t] and [n, t], with 1 or n tables, but are {shapes}"
            )
        if any(c._storage is each._storage and c._offset(()) == each._offset(()) for each in (a, b)):
            raise mistake("c is also one of the operands, which it would overwrite before they are all read")
        if min(depth.bounds[0], segments.bounds[0]) < 1:
            raise mistake("a product needs a depth of at least one tile", "Bound it with hx.maximum.")
        c._storage.note_store(c.name)
        words: list[Argument] = [
            word for each in (c, a, b, table) for word in (each._storage.buffer, each._offset(()))
        ]
        words += [
            rows,
            columns,
            depth * hmx.TILE_BYTES,
            _stride(c, 0),
            _stride(c, 1),
            _stride(a, 0),
            _stride(b, 0),
        ]
        words += [Linear(0) if is_shared else _stride(table, 0), segments, between - depth * hmx.TILE_BYTES]
        service = hmx.MULTIPLY_F16 if a.dtype is f16 else hmx.MULTIPLY_U8
        self._recorder.add(Op(Pseudo.CALL, (), (service, *words), None))

    def _identity(self) -> Tensor:
        recorder = self._recorder
        is_parallel = recorder.parallel_scope is not None
        table = self.scratch(u32, (1, _TABLE_WORDS), per_thread=is_parallel, memory="vtcm")
        for first, word in ((0, _HALF_ONE), (u32.lanes, 0)):
            table.vector[0, first] = Vector(recorder, u32, [recorder.splat(word)])
        return table

    def report_overflow(self) -> None:
        """The call runs on, and then returns status 161: a value was too large for the matrix unit's f16."""
        self._require_unit()
        self._recorder.add(Op(Pseudo.CALL, (), (hmx.OVERFLOW,), None))
