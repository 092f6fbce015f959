"""Which function evaluates which kind of layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Evaluate = Callable[..., Any]


class LayerKind(NamedTuple):
    interface: str
    evaluate: Evaluate


LAYERS: dict[str, LayerKind] = {}


def evaluates(layer_type: str, interface: str) -> Callable[[Evaluate], Evaluate]:
    """Register `function(layer, *inputs)`. Unset inputs are None, and 16-bit floats arrive as float32."""

    def register(function: Evaluate) -> Evaluate:
        LAYERS[layer_type] = LayerKind(interface, function)
        return function

    return register


def axes_of(mask: int, x: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if mask >> axis & 1)


def dims_of(layer: Any, attribute: str, given: np.ndarray | None) -> list[int]:
    """A layer's static dims, unless a shape tensor replaces them."""
    return list(getattr(layer, attribute)) if given is None else given.tolist()
