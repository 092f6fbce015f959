"""Transposed convolutions, as ordinary ones. TensorRT-RTX compiles its own layer anew for each shape, for seconds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.spatial import Spatial
from tftrt_dyn.network.value import Value
from tftrt_dyn.network.window import Window


class Deconvolution(Spatial):
    def deconvolution(self, x: Value, kernel: Value, window: Window, sizes: Sequence[Dim], groups: int = 1) -> Value:
        """The transpose of `convolution` with the same arguments, on an input whose spatial axes have `sizes`.

        The result is cut into cells of one stride each. One convolution gives each place in a cell as channels.
        """
        maps, strides = kernel.static_dim(1, "the kernel's shape") * groups, window.strides
        if max(strides) > 1 and max(window.dilations) > 1:
            kernel = self._dilated(kernel, window)
            window = replace(window, size=window.spans, dilations=[1] * len(sizes))
        taps = window.taps
        # Cells that are known to be padding are not computed. A slice crops the rest, or adds what no window reached.
        margins, starts = [], []
        axes = zip(x.shape[2:], sizes, window.amounts(sizes), strides, taps, window.dilations, strict=True)
        for count, size, (before, _), stride, tap, dilation in axes:
            reach = (tap - 1) * dilation
            spare = before, (count + reach) * stride - before - size
            head, tail = (min(max(n // stride, 0), reach) if isinstance(n, int) else 0 for n in spare)
            margins.append((reach - head, reach - tail))
            starts.append(before - head * stride)
        by_place = self._kernel_by_place(kernel, taps, strides, groups)
        cells = self.convolution(x, by_place, Window(taps, [1] * len(taps), window.dilations, margins), groups)
        y = self._spread(cells, strides, groups, maps)
        return self.slice(y, [0, 0, *starts], [x.shape[0], maps, *sizes], mode="FILL")

    def _kernel_by_place(self, kernel: Value, taps: Sequence[int], strides: Sequence[int], groups: int) -> Value:
        """Its output channels run over groups, then places in a cell, then a group's maps."""
        inputs, maps, *size = (kernel.static_dim(axis, "the kernel's shape") for axis in range(kernel.rank))
        places, count, rank = math.prod(strides), math.prod(taps), len(taps)
        for axis, (have, tap, stride) in enumerate(zip(size, taps, strides, strict=True), 2):
            kernel = self.with_zeros_after(kernel, axis, tap * stride - have)
        kernel = self.reshape(kernel, [inputs * maps, *(n for pair in zip(taps, strides, strict=True) for n in pair)])
        kernel = self.transpose(kernel, [0, *range(2, 2 * rank + 1, 2), *range(1, 2 * rank, 2)])
        kernel = self.reshape(kernel, [groups, inputs // groups, maps, places, count])
        flipped = self.transpose(self.narrow(kernel, -1, count - 1, count, -1 if count > 1 else 1), [0, 3, 2, 1, 4])
        return self.reshape(flipped, [groups * places * maps, inputs // groups, *taps])

    def _spread(self, cells: Value, strides: Sequence[int], groups: int, maps: int) -> Value:
        """Move the places of each cell from the channels to the spatial axes."""
        if max(strides) == 1:
            return cells
        (batch, _, *counts), rank = cells.shape, len(strides)
        y = self.move_axis(cells, 1, -1)
        if groups > 1:
            y = self.move_axis(self.reshape(y, [batch, *counts, groups, math.prod(strides), maps // groups]), -2, -3)
        y = self.reshape(y, [batch, *counts, *strides, maps])
        y = self.transpose(y, [0, *(axis + side for axis in range(1, rank + 1) for side in (0, rank)), -1])
        sizes = [count * stride for count, stride in zip(counts, strides, strict=True)]
        return self.move_axis(self.reshape(y, [batch, *sizes, maps]), -1, 1)

    def _dilated(self, kernel: Value, window: Window) -> Value:
        """The kernel with zeros in the gaps."""
        for axis, (size, step) in enumerate(zip(window.size, window.dilations, strict=True), 2):
            spaced = self.with_zeros_after(self.expand_dims(kernel, axis + 1), axis + 1, step - 1)
            kernel = self.reshape(spaced, [*kernel.shape[:axis], size * step, *kernel.shape[axis + 1 :]])
        return self.slice(kernel, [0] * kernel.rank, [*kernel.shape[:2], *window.spans])
