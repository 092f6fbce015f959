"""The geometry of a sliding window, as TensorFlow defines it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dims import Dim

Amounts = Sequence[tuple[Dim, Dim]]


@dataclass(frozen=True)
class Window:
    """Each field has one item for each spatial axis. `padding` holds (before, after) pairs, or is None for SAME."""

    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Amounts | None

    def __post_init__(self) -> None:
        if min(*self.size, *self.strides, *self.dilations) < 1:
            raise Unsupported(f"sizes, strides and dilations must be positive in {self}")

    @property
    def spans(self) -> list[int]:
        """How far the window reaches, with the gaps that dilation leaves."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    @property
    def taps(self) -> list[int]:
        """How many strides it takes to cover the window's size."""
        return [-(-size // stride) for size, stride in zip(self.size, self.strides, strict=True)]

    def amounts(self, sizes: Sequence[Dim]) -> Amounts:
        """The padding around an input of these sizes."""
        if self.padding is not None:
            return self.padding
        totals = [
            dims.maximum(span - 1 - (size - 1) % stride, 0) if span > 1 else 0
            for size, span, stride in zip(sizes, self.spans, self.strides, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]

    def positions(self, sizes: Sequence[Dim]) -> list[Dim]:
        """How many places the window takes along each axis of an input of these sizes."""
        if self.padding is None:
            return [dims.ceil_div(size, stride) for size, stride in zip(sizes, self.strides, strict=True)]
        counts = [
            (size + before + after - span + stride) // stride
            for size, (before, after), span, stride in zip(sizes, self.padding, self.spans, self.strides, strict=True)
        ]
        if any(dims.bounds(count)[1] < 1 for count in counts):
            raise Unsupported(f"the window must fit its padded input, and {self.spans} does not fit {list(sizes)}")
        return counts
