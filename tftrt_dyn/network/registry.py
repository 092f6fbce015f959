"""Which function converts which op."""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


class Precision(enum.Enum):
    """How an op takes part in reduced precision."""

    HEAVY = "reduced"  # Convolutions and matrix products.
    FOLLOWS = "as its neighbours"  # Safe in 16 bits: reduced where it lies between heavy ops.
    FULL = "float32"  # Norm statistics, long sums, coordinates, and whatever does not say.


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    precision: Precision
    limits: str


_converters: dict[str, Converter] = {}


def register_converter[Function: Callable[..., Any]](
    *ops: str, precision: Precision = Precision.FULL, limits: str = ""
) -> Callable[[Function], Function]:
    """Register `function(net, node, *inputs)` for `ops`, in place of any earlier converter.

    It returns the node's outputs, or raises `Unsupported`. `limits` is a sentence for the table of ops.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise TypeError('register_converter takes op names, as in @register_converter("Relu")')

    def register(function: Function) -> Function:
        if not function.__module__.startswith("tftrt_dyn.converters."):
            converters()  # The built-in ones go first, so that they do not replace this one.
        elif taken := [op for op in ops if op in _converters]:
            raise ValueError(f"two built-in converters are registered for {taken}")
        _converters.update(dict.fromkeys(ops, Converter(function, precision, limits)))
        return function

    return register


@functools.cache
def converters() -> Mapping[str, Converter]:
    importlib.import_module("tftrt_dyn.converters")
    return _converters
