"""Layers that read or write at indices. A negative index counts from the end, and a read out of range gives 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from tftrt_dyn.testing.layers.registry import evaluates

Array = np.ndarray


def _places(x: Array, indices: Array, mode: str, axis: int, batch_dims: int = 0) -> list[Array]:
    """One index array for each leading axis of `x`."""
    if mode == "ELEMENT":
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        return [*places[:axis], indices, *places[axis + 1 :]]
    return [*np.indices(indices.shape[:-1], sparse=True)[:batch_dims], *np.moveaxis(indices, -1, 0)]


def _read(x: Array, places: list[Array]) -> Array:
    inside = np.ones((), bool)
    for at, size in zip(places, x.shape, strict=False):
        inside = inside & (at >= -size) & (at < size)
    if inside.all():
        return x[tuple(places)]
    result = np.zeros(inside.shape + x.shape[len(places) :], x.dtype)
    result[inside] = x[tuple(np.broadcast_to(at, inside.shape)[inside] for at in places)]
    return result


@evaluates("GATHER", "IGatherLayer")
def gather(layer: Any, x: Array, indices: Array) -> Array:
    if layer.mode.name != "DEFAULT":
        return _read(x, _places(x, indices, layer.mode.name, layer.axis, layer.num_elementwise_dims))
    rows = np.asarray(_read(np.moveaxis(x, layer.axis, 0), [indices]))
    return np.moveaxis(rows, range(indices.ndim), range(layer.axis, layer.axis + indices.ndim))


@evaluates("SCATTER", "IScatterLayer")
def scatter(layer: Any, x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    # An index out of range corrupts GPU memory, guard or no guard, so its IndexError is left to fail the test.
    result[tuple(_places(x, indices, layer.mode.name, layer.axis))] = updates
    return result
