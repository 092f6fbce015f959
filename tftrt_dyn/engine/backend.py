"""The two TensorRT products, and all that differs between them. One process uses one of them."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

import ml_dtypes
import numpy as np

from tftrt_dyn.runtime import cuda

RTX, ENTERPRISE = "tensorrt_rtx", "tensorrt"
DTYPE_NAMES: dict[np.dtype, str] = {
    np.dtype(np.float32): "FLOAT",
    np.dtype(np.float16): "HALF",
    np.dtype(ml_dtypes.bfloat16): "BF16",
    np.dtype(np.int64): "INT64",
    np.dtype(np.int32): "INT32",
    np.dtype(np.int8): "INT8",
    np.dtype(np.uint8): "UINT8",
    np.dtype(np.bool_): "BOOL",
}
NUMPY_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

_loaded: list[Backend] = []
_loading = threading.Lock()


def get(preferred: str | None = None) -> Backend:
    """This process's back end. The first call chooses it; `preferred` is the one that built a plan in hand."""
    with _loading:
        if not _loaded:
            installed = [name for name in (ENTERPRISE, RTX) if importlib.util.find_spec(name)]
            best = ENTERPRISE if ENTERPRISE in installed and cuda.device_count() else RTX
            _loaded.append(
                Backend(os.environ.get("TFTRT_DYN_BACKEND") or (preferred if preferred in installed else best))
            )
        return _loaded[0]


def _import_on_own_thread(name: str) -> Any:
    module: Future[Any] = Future()

    def load() -> None:
        try:
            module.set_result(importlib.import_module(name))
        except BaseException as error:
            module.set_exception(error)

    threading.Thread(target=load).start()  # A thread pool takes no work from an exit handler.
    return module.result()


class Backend:
    def __init__(self, name: str) -> None:
        if name not in (RTX, ENTERPRISE):
            raise ValueError(f"TFTRT_DYN_BACKEND must be {RTX} or {ENTERPRISE}, not {name!r}.")
        self.name, self.is_rtx = name, name == RTX
        # pybind11 keeps the thread state of the thread that imports it. That of one of TensorFlow's threads may be
        # freed when the kernel returns, and TensorRT's next callback there would use it.
        self.trt: Any = _import_on_own_thread(name)
        self.version: str = self.trt.__version__
        errors: deque[tuple[int, str]] = deque(maxlen=256)
        self._errors = errors

        class Logger(self.trt.ILogger):  # type: ignore[name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= 1:
                    errors.append((threading.get_ident(), message))

        self.logger = Logger()
        self._builders: dict[int, Any] = {}

    @property
    def builder(self) -> Any:
        """This thread's own: a builder is for one thread at a time, and loaded models build in the background."""
        thread = threading.get_ident()
        return self._builders.get(thread) or self._builders.setdefault(thread, self.trt.Builder(self.logger))

    @property
    def has_int8_convolution(self) -> bool:
        return not self.is_rtx

    @property
    def always_uses_tf32(self) -> bool:
        """RTX multiplies float32 in TF32 whatever the builder flag says."""
        return self.is_rtx

    @property
    def prepares_each_shape(self) -> bool:
        """RTX chooses or compiles the kernels of heavy layers in the call that brings a shape."""
        return self.is_rtx

    def add_normalization(self, network: Any) -> Any:
        """TensorRT 10 has only the first version of this method. They agree for layer normalisation."""
        return getattr(network, "add_normalization_v2", None) or network.add_normalization

    def dtype(self, dtype: np.dtype) -> Any:
        return getattr(self.trt.DataType, DTYPE_NAMES[dtype])

    def take_error(self) -> str:
        """The first error that this thread caused since the last call, without TensorRT's source locations."""
        mine = [entry for entry in list(self._errors) if entry[0] == threading.get_ident()]
        for entry in mine:
            self._errors.remove(entry)
        if not mine:
            return "TensorRT gave no reason"
        return re.sub(r"^.*?Error Code \d+: | In \w+ at \S+:\d+|\(Unnamed Layer\* \d+\) ", "", mine[0][1])[:500]

    def create_network(self) -> Any:
        flag = getattr(self.trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        return self.builder.create_network(0 if flag is None else 1 << int(flag))

    def create_builder_config(self, tf32: bool) -> Any:
        config = self.builder.create_builder_config()
        (config.set_flag if tf32 else config.clear_flag)(self.trt.BuilderFlag.TF32)
        # Lets a call ask for the memory that its shapes need, not that of the profile's largest.
        config.set_preview_feature(self.trt.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True)
        return config

    def target(self, device: int = 0) -> str:
        """The GPUs that a plan built here runs on. RTX compiles for the GPU at load time."""
        return "any" if self.is_rtx else "sm_{}{}".format(*cuda.compute_capability(device))

    def create_kernel_cache(self, engine: Any, saved: bytes) -> Any | None:
        """RTX's cache of compiled kernels. The other back end has them in the plan."""
        if not self.is_rtx:
            return None
        cache = engine.create_runtime_config().create_runtime_cache()
        if saved:
            cache.deserialize(saved)
        return cache

    def create_context(self, engine: Any, kernel_cache: Any | None, specialise: bool) -> tuple[Any, Any]:
        """A context whose memory the caller provides, and the config that must outlive it."""
        allocation = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not self.is_rtx:
            return engine.create_execution_context(allocation), None
        config = engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(allocation)
        # LAZY, the default, stalls a call for up to 500 ms on a new shape.
        strategy = self.trt.DynamicShapesKernelSpecializationStrategy
        config.dynamic_shapes_kernel_specialization_strategy = strategy.EAGER if specialise else strategy.NONE
        config.set_runtime_cache(kernel_cache)
        return engine.create_execution_context(config), config

    def is_capturable(self, context: Any, stream: int, has_control_flow: bool) -> bool:
        """Whether a run needs nothing from the host, so that a CUDA graph can replay it."""
        return context.is_stream_capturable(stream) if self.is_rtx else not has_control_flow

    def refuses_to_build(self, error: str) -> bool:
        """Whether a build failed because of the GPU, so that no other network would build either."""
        return "is not supported by this TensorRT release" in error and cuda.device_count() > 0

    def explain_refusal(self, error: str, device: int = 0) -> str:
        """What to do when a plan does not build or load on this GPU."""
        if not re.search(r"compute capabilit|\bsm(\b|_?\d)|unsupported (gpu|device)", error, re.IGNORECASE):
            return error
        remedy = "tensorrt (the [tensorrt] extra)" if self.is_rtx else "a tensorrt release that lists it"
        capability = "{}.{}".format(*cuda.compute_capability(device))
        return (
            f"{self.name} {self.version} refuses this GPU (compute capability {capability}). "
            f"Install {remedy} and convert the model again on this GPU. TensorRT said: {error}"
        )
