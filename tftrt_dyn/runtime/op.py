"""Register the engine op and its helpers, with Python functions as their kernels."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import sys
import threading
from ctypes import CFUNCTYPE, c_void_p
from typing import Any, NamedTuple

from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import c_api, shutdown
from tftrt_dyn.runtime.c_api import CApi
from tftrt_dyn.runtime.kernels import CallKernel, EngineKernel, HasGpuKernel, Kernel, WeightsKernel

ENGINE_OP, WEIGHTS_OP, HAS_GPU_OP = "TftrtDynEngine", "TftrtDynWeights", "TftrtDynHasGpu"
CALL_OP = "TftrtDynCall"
_CODES = {"damaged": c_api.DATA_LOSS, "out_of_memory": c_api.RESOURCE_EXHAUSTED}
_thread = threading.local()


class OpDefinition(NamedTuple):
    name: str
    kernel: type[Kernel]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: tuple[str, ...]
    on_host: tuple[str, ...]


# Converted models hold these definitions, so they may only gain attributes with defaults.
_OPS = (
    OpDefinition(
        ENGINE_OP,
        EngineKernel,
        ("manifest: string", "inputs: Tin", "shape_inputs: Tshape"),
        ("answered: bool", "outputs: Tout"),
        (
            "engine: string",
            "checksum: string",
            "shape_positions: list(int)",
            "Tin: list(type) >= 0",
            "Tshape: list(type) >= 0",
            "Tout: list(type)",
        ),
        ("manifest", "shape_inputs", "answered"),
    ),
    OpDefinition(
        WEIGHTS_OP,
        WeightsKernel,
        ("manifest: string",),
        ("weights: T",),
        (
            "file: string",
            "checksum: string",
            "offsets: list(int)",
            "ranks: list(int)",
            "sizes: list(int)",
            "T: list(type)",
        ),
        ("manifest",),
    ),
    # Its input only keeps it from being folded into a constant.
    OpDefinition(HAS_GPU_OP, HasGpuKernel, ("manifest: string",), ("has_gpu: bool",), (), ("manifest", "has_gpu")),
    # No model holds this one: `direct` runs it eagerly.
    OpDefinition(
        CALL_OP,
        CallKernel,
        ("door: float", "inputs: Tin"),
        ("answered: float", "outputs: Tout"),
        ("Tin: list(type)", "Tout: list(type)"),
        (),
    ),
)


def register(library: str | None) -> None:
    """`library` is as for `CApi`. A second registration would abort the process, so a reload does nothing."""
    if hasattr(sys, "tftrt_dyn_registered"):
        return
    api = sys.tftrt_dyn_registered = CApi(library)  # type: ignore[attr-defined]
    for op in _OPS:
        define(api, op)
    atexit.register(shutdown.at_exit)


def define(api: CApi, op: OpDefinition) -> None:
    lib, status = api.lib, api.lib.TF_NewStatus()
    builder = lib.TF_NewOpDefinitionBuilder(op.name.encode())
    for part, specs in {"Input": op.inputs, "Output": op.outputs, "Attr": op.attrs}.items():
        for spec in specs:
            getattr(lib, f"TF_OpDefinitionBuilderAdd{part}")(builder, spec.encode())
    unknown_shapes = ctypes.cast(lib.TF_ShapeInferenceContextSetUnknownShape, c_void_p)
    lib.TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, unknown_shapes)
    lib.TF_RegisterOpDefinition(builder, status)
    api.check(status)
    for device in ("CPU", "GPU") if api.has_gpu_kernels else ("CPU",):
        builder = lib.TF_NewKernelBuilder(op.name.encode(), device.encode(), *_callbacks(api, op, device == "GPU"))
        for name in op.on_host:
            lib.TF_KernelBuilder_HostMemory(builder, name.encode())
        lib.TF_RegisterKernelBuilder(f"{op.name}{device}".encode(), builder, status)
        api.check(status)
    lib.TF_DeleteStatus(status)


def _callbacks(api: CApi, op: OpDefinition, on_gpu: bool) -> list[Any]:
    lib, running, exiting = api.lib, shutdown.running, shutdown.exiting
    kernels: dict[int, Kernel] = {}
    handles = itertools.count(1)

    def fail(report: Any, context: int, status: int, error: BaseException) -> None:
        is_fallback = isinstance(error, Fallback)
        code = _CODES.get(getattr(error, "reason", ""), c_api.FAILED_PRECONDITION) if is_fallback else c_api.INTERNAL
        message = f"tftrt_dyn: {error.reason}: {error}" if isinstance(error, Fallback) else f"tftrt_dyn: {error!r}"
        lib.TF_SetStatus(status, code, message.encode(errors="replace"))
        report(context, status)

    # No exception may reach ctypes, which would drop it and let the op succeed.
    def create(construction: int) -> int:
        status, handle = lib.TF_NewStatus(), next(handles)
        try:
            kernels[handle] = op.kernel(api, construction, status, on_gpu)
        except BaseException as error:
            fail(lib.TF_OpKernelConstruction_Failure, construction, status, error)
        lib.TF_DeleteStatus(status)
        return handle

    def compute(handle: int, context: int) -> None:
        running.add(context)
        if not hasattr(_thread, "is_kept"):
            # Python would otherwise make and free a thread state, and map its stack, for each call from this thread.
            _thread.is_kept = ctypes.pythonapi.PyGILState_Ensure()
        status = lib.TF_NewStatus()
        try:
            if exiting:
                shutdown.park(context)
            kernels[handle].compute(context, status)
        except BaseException as error:
            fail(lib.TF_OpKernelContext_Failure, context, status, error)
        lib.TF_DeleteStatus(status)
        running.discard(context)

    def delete(handle: int) -> None:
        if (kernel := kernels.pop(handle, None)) and not exiting:
            kernel.close()

    callbacks = [
        CFUNCTYPE(c_void_p, c_void_p)(create),
        CFUNCTYPE(None, c_void_p, c_void_p)(compute),
        CFUNCTYPE(None, c_void_p)(delete),
    ]
    for callback in callbacks:  # TensorFlow may call them for as long as the process lives.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callbacks
