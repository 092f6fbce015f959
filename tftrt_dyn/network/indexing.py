"""Layers that read or write at indices. Indices must be in range: `require` it where the model's data decides."""

from __future__ import annotations

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.value import Value


class Indexing(Reduction):
    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        """As `numpy.take`."""
        axis = x.axis(axis)
        if x.array is not None and indices.is_constant:
            try:
                return self.on_host(np.take(x.array, indices.as_constant("indices"), axis), x.dtype)
            except IndexError as error:
                raise Unsupported(str(error)) from None
        self.along([x.shape[axis]])
        if indices.rank == 1 and x.view:
            base, order = x.view
            return self.transpose(self.gather(base, indices, order[axis]), order)
        layer = self.definition.add_gather(self.tensor(x), self.tensor(indices), axis)
        return self.emit(layer, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])

    def gather_elements(self, x: Value, indices: Value, axis: int) -> Value:
        """As `numpy.take_along_axis`, without its broadcasting."""
        self.along([x.shape[axis]])
        layer = self.definition.add_gather_v2(self.tensor(x), self.tensor(indices), self.trt.GatherMode.ELEMENT)
        layer.axis = x.axis(axis)
        return self.emit(layer, indices.shape)

    def gather_nd(self, x: Value, indices: Value, batch_dims: int = 0) -> Value:
        """As `tf.gather_nd`."""
        end = batch_dims + indices.static_dim(-1, "the length of an index")
        self.along(x.shape[batch_dims:end])
        layer = self.definition.add_gather_v2(self.tensor(x), self.tensor(indices), self.trt.GatherMode.ND)
        layer.num_elementwise_dims = batch_dims
        return self.emit(layer, [*indices.shape[:-1], *x.shape[end:]])

    def scatter_nd(self, x: Value, indices: Value, updates: Value) -> Value:
        """As `tf.tensor_scatter_nd_update`. Which of several updates to one place wins is not defined."""
        self.along([*x.shape[: indices.static_dim(-1, "the length of an index")], *indices.shape])
        tensors = map(self.tensor, (x, indices, updates))
        return self.emit(self.definition.add_scatter(*tensors, self.trt.ScatterMode.ND), x.shape)

    def scatter_elements(self, x: Value, indices: Value, updates: Value, axis: int) -> Value:
        """As `numpy.put_along_axis`. Which of several updates to one place wins is not defined."""
        self.along([x.shape[axis]])
        layer = self.definition.add_scatter(*map(self.tensor, (x, indices, updates)), self.trt.ScatterMode.ELEMENT)
        layer.axis = x.axis(axis)
        return self.emit(layer, x.shape)
