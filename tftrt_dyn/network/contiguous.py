"""Contiguous copies of views of constants. A model is converted many times, and transposing its kernels is slow."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

_copies: dict[tuple[Any, ...], np.ndarray] = {}


def contiguous(view: np.ndarray) -> np.ndarray:
    """`view` in C order. One copy serves all equal views for as long as the array behind them lives."""
    if view.flags.c_contiguous:
        return view
    owner = view
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    key = (id(owner), view.ctypes.data, view.shape, view.strides, view.dtype)
    if key not in _copies:
        _copies[key] = np.ascontiguousarray(view)
        weakref.finalize(owner, _copies.pop, key, None)
    return _copies[key]
