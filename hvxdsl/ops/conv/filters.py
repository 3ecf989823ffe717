"""A convolution's weights as the caller lays them out, and packing them in the order of their use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import hvxdsl as hx
from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.lookahead import Region
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import Index, ceil_div


@dataclass(frozen=True)
class Filter(ABC):
    """y[o, t] = bias(o) + the sum of weight(o, i, tap) * x[i, t + (tap - lead) * dilation]."""

    w: hx.Tensor
    b: hx.Tensor
    out_channels: int
    in_channels: int
    taps: int
    lead: int
    dilation: int = 1

    input_axis: ClassVar[int] = 1
    packing_packets: ClassVar[float] = 1 / 2  # For each weight.

    @abstractmethod
    def weight(self, o: Index, i: Index, tap: Index) -> hx.Scalar: ...

    @abstractmethod
    def region(self, group: Index, channels: Part) -> Region:
        """Where a group's weights for some input channels lie."""

    @abstractmethod
    def biased(self, o: Index, values: list[hx.Vector]) -> list[hx.Vector]: ...

    @property
    def dtype(self) -> hx.DType:
        """Of the packed weights. A u16 is repeated to fill a lane."""
        return self.w.dtype

    @property
    def channel_pitch(self) -> int:
        """The bytes from one input channel's weights to the next one's."""
        return int(self.w.strides[self.input_axis]) * self.w.dtype.size

    @property
    def groups(self) -> int:
        return ceil_div(self.out_channels, GROUP)

    @property
    def reach(self) -> int:
        """The frames from the first tap to the last."""
        return (self.taps - 1) * self.dilation

    def channels_of(self, k: hx.Builder, group: Index) -> Iterator[tuple[hx.Scalar, hx.Scalar]]:
        """A loop on the DSP over a group's rows and their output channels."""
        whole = self.out_channels % GROUP == 0
        for row in k.range(
            GROUP if whole else hx.minimum(self.out_channels - group * GROUP, GROUP), peel=False
        ):
            yield row, group * GROUP + row

    def pack(self, k: hx.Builder, group: Index, channels: Part, packed: hx.Tensor) -> None:
        """Copy a group's weights to `packed[tap, input * GROUP + row]`, counting inputs from the first."""
        outputs = [group * GROUP + row for row in range(GROUP)]
        if self.out_channels % GROUP:
            outputs = [hx.minimum(o, self.out_channels - 1) for o in outputs]
        for tap in k.range(self.taps):
            for i in channels.each(k):
                for row, o in enumerate(outputs):
                    packed[tap, (i - channels.first) * GROUP + row] = self.weight(o, i, tap)


class Centred(Filter):
    """PyTorch's [out, in, taps] weights, centred on the middle tap."""

    @staticmethod
    def of(w: hx.Tensor, b: hx.Tensor, dilation: int) -> Centred:
        out_channels, in_channels, taps = w.shape
        return Centred(w, b, out_channels, in_channels, taps, taps // 2, dilation)

    def weight(self, o: Index, i: Index, tap: Index) -> hx.Scalar:
        return self.w[o, i, tap]

    def region(self, group: Index, channels: Part) -> Region:
        return Region(as_matrix(self.w), Part(group, 1, 1).times(GROUP), channels.times(self.taps))

    def biased(self, o: Index, values: list[hx.Vector]) -> list[hx.Vector]:
        return [value + self.b[o].astype(hx.f32) for value in values]


def as_matrix(w: hx.Tensor) -> hx.Tensor:
    return w.view((w.shape[0], w.shape[1] * w.shape[2]))
