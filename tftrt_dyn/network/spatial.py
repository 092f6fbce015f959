"""Convolution and resizing layers. They take floats laid out as [batch, channels, *two or three axes]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network.contiguous import contiguous
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.linear import Linear
from tftrt_dyn.network.value import Value
from tftrt_dyn.network.window import Window

Coordinates = Literal["ASYMMETRIC", "ALIGN_CORNERS", "HALF_PIXEL"]


def _is_thin_stem(x: Value, kernel: Value, window: Window, groups: int) -> bool:
    """A large strided window over an image's few channels, which leaves most of each tensor core idle."""
    is_plain = x.rank == 4 and groups == 1 and kernel.is_constant and max(window.dilations) == 1
    return is_plain and x.shape[1] in (1, 2, 3, 4) and min(window.strides) > 1 and min(window.size) >= 4


class Spatial(Linear):
    def convolution(self, x: Value, kernel: Value, window: Window, groups: int = 1) -> Value:
        """`kernel` is [output channels, input channels of a group, *window.size]."""
        x = self._with_channels(x, kernel.static_dim(1, "the kernel's shape") * groups)
        maps = kernel.static_dim(0, "the kernel's shape")
        shape = [x.shape[0], maps, *window.positions(x.shape[2:])]
        if _is_thin_stem(x, kernel, window, groups):
            x, kernel, window = self._strides_as_channels(x, kernel, window)
        computed = shape
        if self.rounds_up(shape):
            # TensorRT-RTX compiles such a convolution for each shape, and a matrix product only once.
            if {groups, *window.size, *window.strides} == {1} and shape[2:] == list(x.shape[2:]):
                weights = self.transpose(self.reshape(kernel, kernel.shape[:2]), [1, 0])
                return self.move_axis(self.matmul(self.laid_out(self.move_axis(x, 1, -1)), weights), -1, 1)
            computed = [self.bucket(size, is_batch=not axis) for axis, size in enumerate(shape)]
            x, window = self._spread_for(x, window, computed)
        x, window = self._padded(x, window)

        def convolve(x: Value, kernel: Value) -> Value:
            return self.emit(self._convolution_layer(x, kernel, maps, window, groups), computed)

        return self.cropped(self.product(convolve, x, kernel, channel_axis=0), shape)

    def resize(
        self, x: Value, sizes: Sequence[Dim], mode: Literal["NEAREST", "LINEAR"], coordinates: Coordinates
    ) -> Value:
        """NEAREST takes the pixel that a sample lies in. On a border between two, TensorRT's rounding decides."""
        if tuple(sizes) == x.shape[2:]:
            return x
        self.along([*x.shape[2:], *sizes])
        layer = self.definition.add_resize(self.tensor(x))
        layer.resize_mode = getattr(self.trt.InterpolationMode, mode)
        layer.coordinate_transformation = getattr(self.trt.ResizeCoordinateTransformation, coordinates)
        layer.nearest_rounding = getattr(
            self.trt.ResizeRoundMode, "FLOOR" if coordinates == "ASYMMETRIC" else "HALF_UP"
        )
        if coordinates == "ALIGN_CORNERS":  # Its formula divides by zero for an output of one pixel.
            layer.selector_for_single_pixel = self.trt.ResizeSelector.UPPER
        self.set_dims(layer, "shape", 1, [*x.shape[:2], *sizes])
        return self.emit(layer, [*x.shape[:2], *sizes])

    def _strides_as_channels(self, x: Value, kernel: Value, window: Window) -> tuple[Value, Value, Window]:
        """The same convolution at stride 1, on cells of one stride each."""
        taps = window.taps
        cells = [count + tap - 1 for count, tap in zip(window.positions(x.shape[2:]), taps, strict=True)]
        down, across = window.strides
        self.along(x.shape[2:])

        def folded(y: Value, starts: Sequence[Dim], rows: Dim, columns: Dim) -> Value:
            count, channels = y.shape[:2]
            y = self.slice(y, [0, 0, *starts], [count, channels, rows * down, columns * across], mode="FILL")
            y = self.reshape(self.move_axis(y, 1, -1), [count, rows, down, columns, across * channels])
            y = self.reshape(self.transpose(y, [0, 1, 3, 2, 4]), [count, rows, columns, down * across * channels])
            spare = -y.static_dim(3, "the channels") % 8  # Tensor cores take half as long with a multiple of 8.
            return self.move_axis(self.with_zeros_after(y, 3, spare), -1, 1)

        margins = [
            (0, tap * stride - size) for tap, stride, size in zip(taps, window.strides, window.size, strict=True)
        ]
        whole = self.constant(np.pad(kernel.as_constant("the kernel"), [(0, 0), (0, 0), *margins]))
        starts = [-before for before, _ in window.amounts(x.shape[2:])]
        return folded(x, starts, *cells), folded(whole, [0, 0], *taps), Window(taps, [1, 1], [1, 1], [(0, 0)] * 2)

    def _spread_for(self, x: Value, window: Window, shape: Sequence[Dim]) -> tuple[Value, Window]:
        """`x` with so much padding that the window, with none of its own, gives a result of `shape`."""
        amounts = window.amounts(x.shape[2:])
        reaches = zip(shape[2:], window.strides, window.spans, strict=True)
        sizes = [shape[0], x.shape[1], *((count - 1) * stride + span for count, stride, span in reaches)]
        zeroed = [axis for axis, pair in enumerate(amounts, 2) if pair != (0, 0)]
        x = self.spread(x, [0, 0, *(-before for before, _ in amounts)], sizes, zeroed)
        return x, replace(window, padding=[(0, 0)] * len(amounts))

    def _with_channels(self, x: Value, channels: int) -> Value:
        """TensorRT must know the channel count. The reshape fails at run time if the input has another."""
        if not x.is_float:
            raise Unsupported(f"TensorRT convolves floats, not {x.dtype.name}")
        if isinstance(x.shape[1], int) and x.shape[1] != channels:
            raise Unsupported(f"the kernel takes {channels} channels, not {x.shape[1]}")
        self.along(x.shape[1:])
        return self.reshape(x, [x.shape[0], channels, *x.shape[2:]])

    def _padded(self, x: Value, window: Window) -> tuple[Value, Window]:
        """`x` with whatever padding a layer cannot do itself, and the window that is left for the layer."""
        self.along(x.shape[2:])
        amounts = window.amounts(x.shape[2:])
        if all(isinstance(amount, int) and amount >= 0 for pair in amounts for amount in pair):
            return x, replace(window, padding=amounts)
        # Where the stride exceeds the window, SAME's formula goes negative. Only TensorFlow says that this means 0.
        if window.padding is None and all(np.less_equal(window.strides, window.spans)):
            return x, window
        padded = self.pad(x, [(0, 0), (0, 0), *amounts])
        return padded, replace(window, padding=[(0, 0)] * len(amounts))

    def _convolution_layer(self, x: Value, kernel: Value, maps: int, window: Window, groups: int) -> Any:
        array = None if kernel.array is None else contiguous(kernel.array)
        weights = self.trt.Weights(self.backend.dtype(kernel.dtype)) if array is None else self.borrow(array)
        layer = self.definition.add_convolution_nd(self.tensor(x), maps, window.size, weights)
        if layer is None:  # `emit` says why.
            return None
        if array is None:
            layer.set_input(1, self.tensor(kernel))
        else:
            self.weights[layer.name] = array
        layer.num_groups, layer.stride_nd, layer.dilation_nd = groups, window.strides, window.dilations
        if window.padding is None:
            layer.padding_mode = self.trt.PaddingMode.SAME_UPPER
        else:
            layer.pre_padding, layer.post_padding = zip(*window.padding, strict=True)
        return layer
