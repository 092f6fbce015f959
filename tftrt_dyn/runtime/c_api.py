"""The part of TensorFlow's C API that defines ops and kernels, through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

from tftrt_dyn.errors import Fallback

FAILED_PRECONDITION, RESOURCE_EXHAUSTED, INTERNAL, DATA_LOSS = 9, 8, 13, 15
FLOAT, UINT8, BOOL = 1, 4, 10

_P = c_void_p
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "TF_NewStatus": (_P,),
    "TF_DeleteStatus": (None, _P),
    "TF_SetStatus": (None, _P, c_int, c_char_p),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_NewOpDefinitionBuilder": (_P, c_char_p),
    "TF_OpDefinitionBuilderAddInput": (None, _P, c_char_p),
    "TF_OpDefinitionBuilderAddOutput": (None, _P, c_char_p),
    "TF_OpDefinitionBuilderAddAttr": (None, _P, c_char_p),
    "TF_OpDefinitionBuilderSetShapeInferenceFunction": (None, _P, _P),
    "TF_RegisterOpDefinition": (None, _P, _P),
    "TF_NewKernelBuilder": (_P, c_char_p, c_char_p, _P, _P, _P),
    "TF_KernelBuilder_HostMemory": (None, _P, c_char_p),
    "TF_RegisterKernelBuilder": (None, c_char_p, _P, _P),
    "TF_OpKernelConstruction_Failure": (None, _P, _P),
    "TF_OpKernelConstruction_GetAttrSize": (None, _P, c_char_p, _P, _P, _P),
    "TF_OpKernelConstruction_GetAttrString": (None, _P, c_char_p, _P, c_size_t, _P),
    "TF_OpKernelConstruction_GetAttrTypeList": (None, _P, c_char_p, _P, c_int, _P),
    "TF_OpKernelConstruction_GetAttrInt64List": (None, _P, c_char_p, _P, c_int, _P),
    "TF_OpKernelContext_Failure": (None, _P, _P),
    "TF_GetInput": (None, _P, c_int, POINTER(_P), _P),
    "TF_SetOutput": (None, _P, c_int, _P, _P),
    "TF_AllocateOutput": (_P, _P, c_int, c_int, _P, c_int, c_size_t, _P),
    "TF_AllocateTemp": (_P, _P, c_int, _P, c_int, _P, _P),
    "TF_DataTypeSize": (c_size_t, c_int),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_TensorData": (_P, _P),
    "TF_TensorByteSize": (c_size_t, _P),
    "TF_DeleteTensor": (None, _P),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
}
_EIGEN_GPU_DEVICE = "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen9GpuDeviceEEERKT_v"
_EIGEN_STREAM = "_ZNK10tensorflow20EigenGpuStreamDevice6streamEv"


class _AllocatorAttributes(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("on_host", c_bool))


_ON_OWN_DEVICE = _AllocatorAttributes(ctypes.sizeof(c_size_t) + 1, False)


class CApi:
    """`path` is a library that reaches all of TensorFlow's C API, or None where the host holds the symbols."""

    def __init__(self, path: str | None) -> None:
        # PyDLL keeps the GIL, which costs more to release than these calls take.
        self.lib: Any = ctypes.PyDLL(path)
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(self.lib, name)
            function.restype, function.argtypes = result, arguments
        self.has_gpu_kernels = all(hasattr(self.lib, name) for name in (_EIGEN_GPU_DEVICE, _EIGEN_STREAM))
        for name in (_EIGEN_GPU_DEVICE, _EIGEN_STREAM) if self.has_gpu_kernels else ():
            getattr(self.lib, name).restype, getattr(self.lib, name).argtypes = POINTER(_P), [_P]

    def check(self, status: int) -> None:
        if code := self.lib.TF_GetCode(status):
            message = self.lib.TF_Message(status).decode(errors="replace")
            self.lib.TF_SetStatus(status, 0, b"")
            raise Fallback("out_of_memory", message) if code == RESOURCE_EXHAUSTED else RuntimeError(message)

    def compute_stream(self, context: int) -> int:
        """The CUDA stream of a GPU kernel. The C API gives it for pluggable devices only, so this asks C++."""
        device = getattr(self.lib, _EIGEN_GPU_DEVICE)(context)[0]  # Eigen::GpuDevice starts with its stream device.
        return getattr(self.lib, _EIGEN_STREAM)(device)[0]

    def _attr_size(self, construction: int, name: bytes, status: int) -> tuple[int, int]:
        count, size = c_int32(), c_int32()
        self.lib.TF_OpKernelConstruction_GetAttrSize(construction, name, byref(count), byref(size), status)
        self.check(status)
        return count.value, size.value

    def string_attr(self, construction: int, name: bytes, status: int) -> str:
        text = ctypes.create_string_buffer(self._attr_size(construction, name, status)[1])
        self.lib.TF_OpKernelConstruction_GetAttrString(construction, name, text, len(text), status)
        return text.raw.decode()

    def list_attr(self, construction: int, name: bytes, status: int, of_types: bool = False) -> list[int]:
        items = ((c_int if of_types else c_int64) * max(0, self._attr_size(construction, name, status)[0]))()
        read = (
            self.lib.TF_OpKernelConstruction_GetAttrTypeList
            if of_types
            else self.lib.TF_OpKernelConstruction_GetAttrInt64List
        )
        read(construction, name, items, len(items), status)
        return list(items)

    def input(self, context: int, index: int, status: int) -> tuple[tuple[int, ...], int]:
        """An input's shape and address. The context keeps it alive for the call."""
        lib, tensor = self.lib, _P()
        lib.TF_GetInput(context, index, tensor, status)
        if not tensor:
            self.check(status)
        found = (
            tuple([lib.TF_Dim(tensor, axis) for axis in range(lib.TF_NumDims(tensor))]),
            lib.TF_TensorData(tensor) or 0,
        )
        lib.TF_DeleteTensor(tensor)
        return found

    def string_input(self, context: int, index: int, status: int) -> bytes:
        shape, text = self.input(context, index, status)
        if shape:
            raise ValueError(f"input {index} must be one string")
        return ctypes.string_at(self.lib.TF_StringGetDataPointer(text), self.lib.TF_StringGetSize(text))

    def allocate_output(self, context: int, index: int, dtype: int, shape: Sequence[int], status: int) -> int:
        tensor = self.lib.TF_AllocateOutput(
            context, index, dtype, (c_int64 * len(shape))(*shape), len(shape), 0, status
        )
        if not tensor:
            self.check(status)
        address = self.lib.TF_TensorData(tensor)
        self.lib.TF_DeleteTensor(tensor)
        return address or 0

    def allocate_tensor(self, context: int, dtype: int, shape: Sequence[int], status: int) -> int:
        """A tensor from the device's allocator, which lives until `TF_DeleteTensor`."""
        dims = (c_int64 * len(shape))(*shape)
        tensor = self.lib.TF_AllocateTemp(context, dtype, dims, len(shape), byref(_ON_OWN_DEVICE), status)
        self.check(status)
        return tensor
