"""Copies between a call's tensors and numpy arrays, wherever the tensors are."""

from __future__ import annotations

import ctypes

import numpy as np
from cuda.bindings import driver

from tftrt_dyn.runtime.call import Call, host_array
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
