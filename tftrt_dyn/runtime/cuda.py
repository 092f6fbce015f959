"""The CUDA driver calls that the runtime needs."""

from __future__ import annotations

import functools
from typing import Any

from cuda.bindings import driver

from tftrt_dyn.errors import Fallback


def check(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which returns its status first."""
    if result[0]:
        reason = "out_of_memory" if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else "cuda_error"
        raise Fallback(reason, f"CUDA reported {result[0].name}")
    return result[-1]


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
