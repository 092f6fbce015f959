"""The element types of values."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

float32: np.dtype = np.dtype(np.float32)
float16: np.dtype = np.dtype(np.float16)
bfloat16: np.dtype = np.dtype(ml_dtypes.bfloat16)
int64: np.dtype = np.dtype(np.int64)
int32: np.dtype = np.dtype(np.int32)
boolean: np.dtype = np.dtype(np.bool_)

FLOATS = (float32, float16, bfloat16)
INTEGERS = (int32, int64)
# TensorRT cannot compute in these. They are int32 inside a network, and wrap around after each node.
BYTES = (np.dtype(np.uint8), np.dtype(np.int8))


def stored(dtype: Any) -> np.dtype:
    """The type in which a network holds tensors of a TensorFlow type."""
    return int32 if np.dtype(dtype) in BYTES else np.dtype(dtype)


def lowest(dtype: np.dtype) -> float:
    """What no value of the type is less than."""
    return -np.inf if dtype in FLOATS else np.iinfo(dtype).min


def highest(dtype: np.dtype) -> float:
    return np.inf if dtype in FLOATS else np.iinfo(dtype).max


def neutral(op: str, dtype: np.dtype) -> float:
    """The value that leaves a SUM, PROD, MAX or MIN as it is."""
    return {"SUM": 0, "PROD": 1, "MAX": lowest(dtype), "MIN": highest(dtype)}[op]
