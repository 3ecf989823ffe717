"""`k.copy` and `k.wait`: cutting a copy between tensors into DMA descriptors."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Kind, Loop, Op, Pseudo
from hvxdsl.errors import loop_location
from hvxdsl.lang.sizes import scaled
from hvxdsl.lang.tensors import Tensor
from hvxdsl.lang.tracing.recorder import Recorder, mistake
from hvxdsl.lang.values.numeric import describe
from hvxdsl.skel import dma

# Bits of a descriptor's control word, whose low 24 bits are a length.
_IS_BOX, _IN_ORDER = 1 << 24, 1 << 30
_LONGEST_RUN = 1 << 23
_MOST_ROWS = 0xFFFF
# From this version a box has other fields, of 24 bits in place of 16, and this type.
_WIDE_BOX_ARCH, _WIDE_BOX = 75, 9


class _Axis(NamedTuple):
    """Its strides are in bytes."""

    size: Linear
    target: Linear
    source: Linear


def record_copy(recorder: Recorder, target: Tensor, source: Tensor) -> None:
    if not isinstance(target, Tensor) or not isinstance(source, Tensor):
        raise mistake(f"k.copy needs two tensors, but got {describe(target)} and {describe(source)}")
    pairs = list(zip(target._sizes, source._sizes, strict=False))
    differ = len(target._sizes) != len(source._sizes) or any((a - b).known for a, b in pairs)
    if differ or target.dtype != source.dtype:
        raise mistake(f"k.copy needs one type and shape, but got {target!r}, and {source!r}")
    target._storage.note_store(target.name)
    size = target.dtype.size
    sizes = (recorder.maximum(a if a == b else recorder.minimum(a, b), Linear(0)) for a, b in pairs)
    axes = [_Axis(n, a * size, b * size) for n, a, b in zip(sizes, target._steps, source._steps, strict=True)]
    *outer, run = _merged(recorder, [*axes, _Axis(Linear(size), Linear(1), Linear(1))])
    _Copy(recorder, target, source).record(outer, run.size)


def record_wait(recorder: Recorder, leave: int) -> None:
    if not isinstance(leave, numbers.Integral) or not 0 <= leave <= dma.MOST_LEFT:
        raise mistake(f"leave is {describe(leave)}, but must be a Python integer from 0 to {dma.MOST_LEFT}")
    recorder.add(Op(Pseudo.CALL, (), (dma.WAIT, Linear(int(leave))), None))


def _merged(recorder: Recorder, axes: Sequence[_Axis]) -> list[_Axis]:
    """The same bytes in the fewest axes. The last is a run of adjacent ones."""
    merged = [axes[-1]]
    for axis in reversed(axes[:-1]):
        inner = merged[0]
        if axis.size.known == 1:
            continue
        is_plain = inner.size.known is not None or inner.target.known is not None
        if is_plain and axis[1:] == tuple(scaled(recorder, inner.size, stride) for stride in inner[1:]):
            merged[0] = inner._replace(size=scaled(recorder, axis.size, inner.size))
        else:
            merged.insert(0, axis)
    return merged


class _Copy:
    def __init__(self, recorder: Recorder, target: Tensor, source: Tensor) -> None:
        self._recorder = recorder
        self._buffers = target._storage.buffer, source._storage.buffer
        self._target, self._source = target._offset(()), source._offset(())
        self._is_wide = recorder.target.arch >= _WIDE_BOX_ARCH
        self._is_in_pieces = False

    def record(self, outer: list[_Axis], run: Linear) -> None:
        most = (1 << (24 if self._is_wide else 16)) - 1
        spans = (run, *outer[-1][1:]) if outer else ()
        box = (
            outer.pop()
            if spans and all(0 <= each.bounds[0] <= each.bounds[1] <= most for each in spans)
            else None
        )
        with self._each(outer):
            if box is None:
                with self._pieces(_Axis(run, Linear(1), Linear(1)), _LONGEST_RUN) as length:
                    self._enqueue(length, length + _IN_ORDER)
            else:
                with self._pieces(box, _MOST_ROWS) as rows:
                    self._enqueue(self._recorder.minimum(rows, run), *self._box(box._replace(size=rows), run))
        if self._is_in_pieces:
            self._is_in_pieces = False
            self._enqueue(Linear(0), Linear(0))

    def _box(self, box: _Axis, run: Linear) -> tuple[Linear, ...]:
        """The control word, and words 4 to 6."""
        control = Linear(_IS_BOX | _IN_ORDER)
        if not self._is_wide:
            return control, Linear(0), run + box.size * (1 << 16), box.source + box.target * (1 << 16)
        high_rows = self._recorder.floor_divide(box.size, 256)
        return (
            control + box.target,
            Linear(_WIDE_BOX),
            run + box.size * (1 << 24),
            high_rows + box.source * 256,
        )

    @contextmanager
    def _each(self, axes: Sequence[_Axis]) -> Iterator[Linear]:
        """Loops on the DSP, which move the two addresses. It gives the index of the outermost."""
        if not axes:
            yield Linear(0)
            return
        recorder, (size, target, source) = self._recorder, axes[0]
        counter = Value("R", 0, max(size.bounds[1] - 1, 0))
        scope = recorder.open(Loop(Kind.LOOP, counter, size, loop_location(), peel=False))
        self._is_in_pieces = True
        self._target += scaled(recorder, Linear.of(counter), target)
        self._source += scaled(recorder, Linear.of(counter), source)
        with self._each(axes[1:]):
            yield Linear.of(counter)
        recorder.close(scope)

    @contextmanager
    def _pieces(self, axis: _Axis, most: int) -> Iterator[Linear]:
        """It gives each one's size."""
        if axis.size.bounds[1] <= most:
            yield axis.size
            return
        count = self._recorder.floor_divide(axis.size - 1, most) + 1
        with self._each([_Axis(count, axis.target * most, axis.source * most)]) as index:
            yield self._recorder.minimum(axis.size - index * most, Linear(most))

    def _enqueue(self, least_size: Linear, control: Linear, *box: Linear) -> None:
        (target, source), zero = self._buffers, Linear(0)
        ends_copy, is_empty = (
            Linear(0 if self._is_in_pieces else 1),
            Linear(1) - self._recorder.clamp(least_size, 0, 1),
        )
        places = (zero, zero) if least_size.known == 0 else (source, self._source, target, self._target)
        words = (ends_copy, is_empty, control, *places, *(box or (zero,) * 3))
        self._recorder.add(Op(Pseudo.CALL, (), (dma.ENQUEUE, *words), None))
