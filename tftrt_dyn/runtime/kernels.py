"""What the ops do when TensorFlow runs them."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrt_dyn.engine.manifest import Asset
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.c_api import BOOL, FLOAT, UINT8, CApi
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.door import doors
from tftrt_dyn.runtime.engine import Engine, absolute
from tftrt_dyn.runtime.settings import settings


class Kernel:
    def __init__(self, api: CApi, construction: int, status: int, on_gpu: bool) -> None:
        self._api, self._on_gpu = api, on_gpu
        self._lock = threading.Lock()

    def compute(self, context: int, status: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Free what it holds."""

    def _manifest(self, context: int, status: int) -> str:
        return absolute(self._api.string_input(context, 0, status))


def engine_order(count: int, on_host: Sequence[int]) -> list[int]:
    """The place of each of an engine's inputs among the op's, which has the shape inputs last."""
    order = [*(position for position in range(count) if position not in on_host), *on_host]
    return [order.index(position) for position in range(count)]


class _RunningKernel(Kernel):
    """Its first input names the engine, and its first output tells whether that answered."""

    def __init__(self, api: CApi, construction: int, status: int, on_gpu: bool, on_host: Sequence[int] = ()) -> None:
        super().__init__(api, construction, status, on_gpu)
        self._output_types, self._on_host = api.list_attr(construction, b"Tout", status, of_types=True), on_host
        count = len(api.list_attr(construction, b"Tin", status, of_types=True)) + len(on_host)
        self._inputs = [1 + place for place in engine_order(count, on_host)]

    def _run(self, context: int, status: int) -> bool:
        api, types = self._api, self._output_types
        stream = api.compute_stream(context) if self._on_gpu else None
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
            answered = self._answer(Call(shapes, pointers, allocate, stream, scratch, self._on_host), context, status)
        finally:
            for tensor in temporaries:  # The allocator reuses them only for later work on the same stream.
                api.lib.TF_DeleteTensor(tensor)
        for index in list(missing):
            allocate(index, (0,))
        return answered

    def _answer(self, call: Call, context: int, status: int) -> bool:
        raise NotImplementedError


def _device_of(call: Call) -> int:
    return settings.device_for_host_tensors if call.stream is None else cuda.device_of(call.stream)


class EngineKernel(_RunningKernel):
    def __init__(self, api: CApi, construction: int, status: int, on_gpu: bool) -> None:
        super().__init__(api, construction, status, on_gpu, api.list_attr(construction, b"shape_positions", status))
        self._checksum = api.string_attr(construction, b"checksum", status)
        self._name = api.string_attr(construction, b"engine", status)
        self._engine: Engine | None = None

    def compute(self, context: int, status: int) -> None:
        answered = self._run(context, status)
        ctypes.c_bool.from_address(self._api.allocate_output(context, 0, BOOL, (), status)).value = answered

    def _answer(self, call: Call, context: int, status: int) -> bool:
        return (self._engine or self._acquire(call, context, status)).run(call)

    def _acquire(self, call: Call, context: int, status: int) -> Engine:
        with self._lock:
            if not self._engine:
                key = self._manifest(context, status), self._checksum, _device_of(call)
                self._engine = Engine.acquire(key, self._name, id(self))
            return self._engine

    def close(self) -> None:
        if self._engine:
            Engine.release(self._engine.key, id(self))


class CallKernel(_RunningKernel):
    """Runs eagerly, and TensorFlow then keeps it for good, so one serves all models.

    The door's number and the verdict are the widths of empty tensors, since a value would be on the GPU.
    """

    def compute(self, context: int, status: int) -> None:
        self._api.allocate_output(context, 0, FLOAT, (0, self._run(context, status)), status)

    def _answer(self, call: Call, context: int, status: int) -> bool:
        (_, number), _ = self._api.input(context, 0, status)
        return doors[number].run(call, _device_of(call))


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
        folder = Path(self._manifest(context, status)).parent
        api, contents = self._api, np.frombuffer(self._asset.read(folder), np.uint8)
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
        can_move = not self._on_gpu and bool(settings.tensorflow_gpus())
        ctypes.c_bool.from_address(self._api.allocate_output(context, 0, BOOL, (), status)).value = can_move
