"""Copies between a call's tensors and numpy arrays, wherever the tensors are."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np
from cuda.bindings import driver

from tftrt_dyn.engine.manifest import EngineEntry
from tftrt_dyn.runtime.call import Call, Shape, call_on_arrays, host_array
from tftrt_dyn.runtime.cuda import check


def read_input(call: Call, index: int, dtype: np.dtype) -> np.ndarray:
    if call.stream is None or index in call.on_host:
        return host_array(call.pointers[index], dtype, call.shapes[index])
    array = np.empty(call.shapes[index], dtype)
    check(driver.cuMemcpyDtoHAsync(array.ctypes.data, call.pointers[index], array.nbytes, call.stream))
    check(driver.cuStreamSynchronize(call.stream))
    return array


def write_output(call: Call, index: int, array: np.ndarray) -> None:
    array = np.asarray(array, order="C")
    pointer = call.allocate(index, array.shape)
    if call.stream is None:
        ctypes.memmove(pointer, array.ctypes.data, array.nbytes)
    else:
        check(driver.cuMemcpyHtoDAsync(pointer, array.ctypes.data, array.nbytes, call.stream))
        check(driver.cuStreamSynchronize(call.stream))


def snapshot(call: Call, entry: EngineEntry) -> Call:
    """A call on host copies of the inputs, for use after `call` has ended."""
    return _holding([read_input(call, index, np.dtype(dtype)).copy() for index, dtype in enumerate(entry.input_dtypes)])


def zeros(shapes: Sequence[Shape], entry: EngineEntry) -> Call:
    return _holding([np.zeros(shape, dtype) for shape, dtype in zip(shapes, entry.input_dtypes, strict=True)])


def _holding(arrays: Sequence[np.ndarray]) -> Call:
    return call_on_arrays(arrays, [array.dtype for array in arrays], [])[0]
