"""Rectangles of memory, as `l2fetch` takes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from hvxdsl.compiler.ir.linear import Linear

LINE_BYTES = 128
# The manual advises against longer requests.
REQUEST_BYTES = 8192
LONGEST_STRIDE = 0xFFFF


class Box(NamedTuple):
    """`height` rows of `width` bytes, `stride` apart."""

    start: Linear
    width: int
    height: int = 1
    stride: Linear = Linear(0)  # Positive, if it is a constant and there are several rows.

    @property
    def size(self) -> int:
        """The bytes that fetching it moves."""
        return self.width if self.height == 1 else self.height * -(-self.width // LINE_BYTES) * LINE_BYTES

    def moved(self, distance: Linear | int) -> Box:
        return self._replace(start=self.start + distance)

    def widened(self, width: int) -> Box:
        """Rows that come to touch become one."""
        if self.height > 1 and (stride := self.stride.known) and stride < width + LINE_BYTES:
            return Box(self.start, width + stride * (self.height - 1))
        return self._replace(width=width)

    def swept(self, step: Linear, count: int) -> list[Box]:
        """What covers it in `count` places that are `step` apart."""
        distance, stride = step.known, self.stride.known
        if count == 1 or distance == 0:
            return [self]
        if distance is not None and distance < 0:
            return self.moved(step * (count - 1)).swept(Linear(min(-distance, (1 << 31) - 1)), count)
        if distance and distance < self.width + LINE_BYTES:
            return [self.widened(self.width + distance * (count - 1))]
        is_near = distance is None or distance <= LONGEST_STRIDE
        if self.height == 1 and is_near:
            return [Box(self.start, self.width, count, step)]
        if step == self.stride:
            return [self._replace(height=self.height + count - 1)]
        if distance and stride and distance % stride == 0 and distance <= stride * self.height:
            return [self._replace(height=self.height + distance // stride * (count - 1))]
        if is_near and self.height < count:
            return [
                Box(self.start + self.stride * row, self.width, count, step) for row in range(self.height)
            ]
        return [self.moved(step * index) for index in range(count)]

    def joined(self, later: Box) -> Box | None:
        """One box for both, if that takes in nothing else."""
        gap = later.start - self.start
        is_alike = (later.height, later.stride) == (self.height, self.stride)
        if is_alike and gap.known is not None and 0 <= gap.known < self.width + LINE_BYTES:
            return self.widened(max(self.width, gap.known + later.width))
        if self.height == 1 and gap.known is not None and later.stride.known is not None:
            reach = gap.known + later.stride.known * (later.height - 1)
            if gap.known >= 0 and reach <= self.width:
                return self.widened(max(self.width, reach + later.width))
        if later.width != self.width or (gap.known is not None and not gap.known > 0):
            return None
        if self.height == later.height == 1:
            return Box(self.start, self.width, 2, gap) if (gap.known or 0) <= LONGEST_STRIDE else None
        if self.height > 1 and (later.height == 1 or later.stride == self.stride):
            for row in range(self.height, 0, -1):
                if gap == self.stride * row:
                    return self._replace(height=max(self.height, row + later.height))
        return None

    def cut(self, parts: int) -> list[Box]:
        """Into at most so many that are nearly equal: by rows if it has several."""
        if self.height > 1:
            rows = -(-self.height // parts)
            return [
                self.moved(self.stride * row)._replace(height=min(rows, self.height - row))
                for row in range(0, self.height, rows)
            ]
        width = -(-self.width // (parts * LINE_BYTES)) * LINE_BYTES
        return [Box(self.start + at, min(width, self.width - at)) for at in range(0, self.width, width)]

    def requests(self) -> list[Box]:
        if self.size <= REQUEST_BYTES:
            return [self]
        return [each for part in self.cut(-(-self.size // REQUEST_BYTES)) for each in part.requests()]


def united(boxes: Iterable[Box]) -> list[Box]:
    """Fewer boxes for the same bytes. Runs are joined before rows are."""
    families: dict[Linear, list[Box]] = {}
    for box in boxes:
        families.setdefault(box.start - box.start.constant, []).append(box)
    found = [box for each in families.values() for box in sorted(each, key=lambda box: box.start.constant)]
    for may_add_rows in (False, True, False):
        waiting, found = found, []
        for box in waiting:
            both = found[-1].joined(box) if found else None
            if both and (may_add_rows or both.height <= max(box.height, found[-1].height)):
                found[-1] = both
            else:
                found.append(box)
    return found
