"""The CUDA driver calls that the runtime needs."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_void_p
from typing import Any

from cuda.bindings import driver

from tftrt_dyn.errors import Fallback

ALIGNMENT, WORKSPACE_ALIGNMENT = 256, 512  # What TensorRT asks of addresses.


def aligned(address: int) -> int:
    return -(-address // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT


def check(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which returns its status first."""
    if result[0]:
        reason = "out_of_memory" if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else "cuda_error"
        raise Fallback(reason, f"CUDA reported {result[0].name}")
    return result[-1]


@functools.cache
def quick_driver() -> Any:
    """The driver, for calls that return at once. They keep the GIL, which takes longer to get back under load."""
    return ctypes.PyDLL("libcuda.so.1")


@functools.cache
def device_count() -> int:
    try:
        check(driver.cuInit(0))
    except (RuntimeError, Fallback):  # No driver, or no device.
        return 0
    return check(driver.cuDeviceGetCount())


def compute_capability(device: int) -> tuple[int, int]:
    attribute = driver.CUdevice_attribute
    major = check(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = check(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    return major, minor


@functools.cache
def primary_context(device: int) -> Any:
    """The context that TensorFlow and TensorRT use too. It is kept for the life of the process."""
    return check(driver.cuDevicePrimaryCtxRetain(device))


@functools.cache
def device_of(stream: int) -> int:
    """Also proves that `stream` is a stream."""
    check(driver.cuCtxPushCurrent(check(driver.cuStreamGetCtx(stream))))
    try:
        return int(check(driver.cuCtxGetDevice()))
    finally:
        driver.cuCtxPopCurrent()


class OnDevice:
    """A reusable `with` block in which a device is current."""

    def __init__(self, device: int) -> None:
        self._context, self._driver = c_void_p(int(primary_context(device))), quick_driver()

    def __enter__(self) -> None:
        self._driver.cuCtxPushCurrent_v2(self._context)

    def __exit__(self, *_: object) -> None:
        self._driver.cuCtxPopCurrent_v2(None)


class Buffer:
    """Device memory, or pinned host memory, that grows on demand and forgets its contents when it does."""

    def __init__(self, pinned: bool = False) -> None:
        self.address = self.size = 0
        self._pinned = pinned

    def reserve(self, size: int) -> int:
        if size > self.size or not self.address:
            # Doubling keeps reallocation, which stalls the whole device, rare. A huge block gets no slack.
            size = max(size, min(2 * self.size, size + (256 << 20)), ALIGNMENT)
            self.free()
            allocated = driver.cuMemHostAlloc(size, 0) if self._pinned else driver.cuMemAlloc(size)
            self.address, self.size = int(check(allocated)), size
        return self.address

    def free(self) -> None:
        address, self.address, self.size = self.address, 0, 0
        if address:
            (driver.cuMemFreeHost if self._pinned else driver.cuMemFree)(address)
