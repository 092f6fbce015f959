"""What the ops do when TensorFlow runs them."""

from __future__ import annotations

import ctypes
import os
import threading
from pathlib import Path

import numpy as np

from tftrt_dyn.engine.manifest import Asset
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.c_api import BOOL, UINT8, CApi
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.engine import Engine
from tftrt_dyn.runtime.settings import settings


class Kernel:
    def __init__(self, api: CApi, construction: int, status: int, on_gpu: bool) -> None:
        self._api, self._on_gpu = api, on_gpu
        self._lock = threading.Lock()

    def compute(self, context: int, status: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Free what it holds."""

    def _manifest(self, context: int, status: int) -> Path:
        return Path(os.fsdecode(self._api.string_input(context, 0, status))).absolute()


class EngineKernel(Kernel):
    def __init__(self, api: CApi, construction: int, status: int, on_gpu: bool) -> None:
        super().__init__(api, construction, status, on_gpu)
        self._checksum = api.string_attr(construction, b"checksum", status)
        self._name = api.string_attr(construction, b"engine", status)
        self._output_types = api.list_attr(construction, b"Tout", status, of_types=True)
        self._on_host = api.list_attr(construction, b"shape_positions", status)
        count = len(api.list_attr(construction, b"Tin", status, of_types=True)) + len(self._on_host)
        # The op takes the shape inputs last, as a list of their own that stays on the host.
        order = [*(position for position in range(count) if position not in self._on_host), *self._on_host]
        self._inputs = [1 + order.index(position) for position in range(count)]
        self._engine: Engine | None = None

    def compute(self, context: int, status: int) -> None:
        api, types = self._api, self._output_types
        stream = api.compute_stream(context) if self._on_gpu else None
        engine = self._engine or self._acquire(context, status, stream)
        inputs = [api.input(context, index, status) for index in self._inputs]
        missing, temporaries = set(range(len(types))), []

        def allocate(index: int, shape: Shape) -> int:
            address = api.allocate_output(context, index + 1, types[index], shape, status)
            missing.discard(index)
            return address

        def scratch(size: int) -> int:
            temporaries.append(api.allocate_tensor(context, UINT8, [max(size, 1)], status))
            return api.lib.TF_TensorData(temporaries[-1])

        shapes, pointers = zip(*inputs, strict=True) if inputs else ((), ())
        try:
            answered = engine.run(Call(shapes, pointers, allocate, stream, scratch, self._on_host))
        finally:
            for tensor in temporaries:  # The allocator reuses them only for later work on the same stream.
                api.lib.TF_DeleteTensor(tensor)
        for index in list(missing):
            allocate(index, (0,))
        ctypes.c_bool.from_address(api.allocate_output(context, 0, BOOL, (), status)).value = answered

    def _acquire(self, context: int, status: int, stream: int | None) -> Engine:
        with self._lock:
            if not self._engine:
                device = 0 if stream is None else cuda.device_of(stream)
                self._engine = Engine.acquire(self._manifest(context, status), self._name, self._checksum, device)
            return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.release()


class WeightsKernel(Kernel):
    """Gives the large constants of a segment's TensorFlow ops. It reads them when they are first needed."""

    def __init__(self, api: CApi, construction: int, status: int, on_gpu: bool) -> None:
        super().__init__(api, construction, status, on_gpu)
        self._checksum = api.string_attr(construction, b"checksum", status)
        self._asset = Asset(api.string_attr(construction, b"file", status), self._checksum)
        self._types = api.list_attr(construction, b"T", status, of_types=True)
        self._offsets, ranks, sizes = (
            api.list_attr(construction, name, status) for name in (b"offsets", b"ranks", b"sizes")
        )
        self._shapes = [part.tolist() for part in np.split(np.array(sizes, np.int64), np.cumsum(ranks)[:-1])]
        self._tensors: list[int] = []

    def compute(self, context: int, status: int) -> None:
        with self._lock:
            if len(self._tensors) < len(self._types):
                self.close()
                self._read(context, status)
        for index, tensor in enumerate(self._tensors):
            self._api.lib.TF_SetOutput(context, index, tensor, status)

    def _read(self, context: int, status: int) -> None:
        api, contents = self._api, np.frombuffer(self._asset.read(self._manifest(context, status).parent), np.uint8)
        for dtype, shape, offset in zip(self._types, self._shapes, self._offsets, strict=True):
            size = int(np.prod(shape)) * api.lib.TF_DataTypeSize(dtype)
            if not 0 <= offset <= len(contents) - size or not size:
                raise Fallback("damaged", f"a weight lies outside {self._asset.file}")
            self._tensors.append(api.allocate_tensor(context, dtype, shape, status))
            address, source = api.lib.TF_TensorData(self._tensors[-1]), contents[offset:].ctypes.data
            if self._on_gpu:
                stream = api.compute_stream(context)
                with cuda.OnDevice(cuda.device_of(stream)):
                    cuda.check(cuda.driver.cuMemcpyHtoDAsync(address, source, size, stream))
                    cuda.check(cuda.driver.cuStreamSynchronize(stream))
            else:
                ctypes.memmove(address, source, size)

    def close(self) -> None:
        while self._tensors:
            self._api.lib.TF_DeleteTensor(self._tensors.pop())


class HasGpuKernel(Kernel):
    """Whether ops that are on the host could move to one of TensorFlow's GPUs."""

    def compute(self, context: int, status: int) -> None:
        can_move = not self._on_gpu and settings.tensorflow_has_gpu()
        ctypes.c_bool.from_address(self._api.allocate_output(context, 0, BOOL, (), status)).value = can_move
