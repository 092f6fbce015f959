"""One TensorRT execution context, and what it needs for the shapes that it is bound to."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from tftrt_dyn.engine.manifest import input_name
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime.call import Shape
from tftrt_dyn.runtime.cuda import Buffer, aligned, check
from tftrt_dyn.runtime.kernel_caches import give_up

if TYPE_CHECKING:
    from tftrt_dyn.runtime.loaded_plan import LoadedPlan


_MOST_SHAPES = 4096


class Slot(NamedTuple):
    """A tensor that TensorRT reads or writes on the device, and its place in a block that holds them all."""

    name: str
    position: int
    shape: Shape
    size: int
    offset: int


class Binding(NamedTuple):
    inputs: list[Slot]
    outputs: list[Slot]  # Those whose shape follows from the inputs' shapes. A guard comes last.
    input_bytes: int
    total_bytes: int
    workspace_bytes: int


class Context:
    def __init__(self, plan: LoadedPlan, profile: int, stream: int, for_graph: bool) -> None:
        self._plan, self._shares_kernels = plan, for_graph
        self._trt, self._config, self.kernels = plan.create_context(profile, stream, for_graph)
        self._met: set[object] = set()
        self._bound: object = None
        self._binding = Binding([], [], 0, 0, 0)
        self._shape_values: dict[int, np.ndarray] = {}
        self._value_buffers: dict[int, Buffer] = {}
        self._allocators: dict[int, Any] = {}
        self.late_outputs: list[int] = []  # The outputs whose shape depends on data.

    def bind(self, shapes: tuple[Shape, ...], values: tuple[Shape, ...], stream: int) -> Binding:
        if (shapes, values) != self._bound:
            self._bound = None
            try:
                self._binding = self._bind(shapes, values, stream)
            except (RuntimeError, ValueError):
                raise Fallback(
                    "invalid_shapes", f"TensorRT rejects its inputs: {self._plan.backend.take_error()}"
                ) from None
            self._bound = shapes, values
        return self._binding

    def _bind(self, shapes: tuple[Shape, ...], values: tuple[Shape, ...], stream: int) -> Binding:
        plan, entry = self._plan, self._plan.entry
        for index, shape in enumerate(shapes):
            if not self._trt.set_input_shape(input_name(index), shape):
                raise ValueError
        for index, contents in zip(entry.shape_inputs, values, strict=True):
            array = self._shape_values[index] = np.array([*contents, 0], entry.input_dtypes[index])
            address = array.ctypes.data
            if not plan.reads_on_host(index):
                address = self._value_buffers.setdefault(index, Buffer()).reserve(array.nbytes)
                check(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))
            self._trt.set_tensor_address(input_name(index), address)
        self._trt.infer_shapes()
        end = 0

        def slot(name: str, position: int, shape: Shape, dtype: str) -> Slot:
            nonlocal end
            size, offset = math.prod(shape) * np.dtype(dtype).itemsize, end
            end = aligned(end + max(size, 1))
            return Slot(name, position, shape, size, offset)

        data = [index for index in range(len(shapes)) if index not in entry.shape_inputs]
        inputs = [slot(input_name(index), index, shapes[index], entry.input_dtypes[index]) for index in data]
        input_bytes, outputs = end, []
        self.late_outputs = []
        for index, (name, dtype) in enumerate(plan.outputs):
            shape = tuple(self._trt.get_tensor_shape(name))
            if min(shape, default=0) >= 0 and index not in self._allocators:
                outputs.append(slot(name, index, shape, dtype))
                continue
            if index not in self._allocators:
                self._allocators[index] = _allocator_class(plan.backend.trt)()
                self._trt.set_output_allocator(name, self._allocators[index])
            self.late_outputs.append(index)
        # For a size that depends on data, TensorRT would go by that of the last call, and then overrun the memory.
        workspace = 0 if plan.plan.has_sizes_from_data else self._trt.update_device_memory_size_for_shapes()
        if not workspace:
            plan.backend.take_error()
            workspace = plan.engine.get_device_memory_size_for_profile_v2(self._trt.active_optimization_profile)
        return Binding(inputs, outputs, input_bytes, end, workspace)

    def point(self, slots: Sequence[Slot], addresses: Sequence[int], workspace: int) -> None:
        for slot, address in zip(slots, addresses, strict=True):
            self._trt.set_tensor_address(slot.name, address)
        self._trt.set_device_memory(workspace, self._binding.workspace_bytes)

    def enqueue(self, stream: int) -> None:
        started = time.monotonic()
        if not self._trt.execute_async_v3(stream):
            self._bound = None
            raise Fallback("execution_failed", f"TensorRT could not run it: {self._plan.backend.take_error()}")
        if self._bound not in self._met:
            self._note_new_shapes(time.monotonic() - started)

    def _note_new_shapes(self, seconds: float) -> None:
        if len(self._met) >= _MOST_SHAPES:
            self._met.clear()
        self._met.add(self._bound)
        self._plan.caches.note(self.kernels, seconds, self._bound)

    def is_capturable(self, stream: int) -> bool:
        return not self.late_outputs and self._plan.backend.is_capturable(
            self._trt, stream, self._plan.plan.has_control_flow
        )

    def late_output(self, index: int) -> tuple[int, Shape, int]:
        """The device address, shape and size of one of `late_outputs`, after `enqueue`."""
        allocator = self._allocators[index]
        size = math.prod(allocator.shape) * np.dtype(self._plan.outputs[index][1]).itemsize
        return allocator.buffer.address, allocator.shape, size

    def close(self) -> None:
        self._trt = None
        self._config = None
        if not self._shares_kernels:
            give_up(self.kernels)
        for buffer in [*self._value_buffers.values(), *(each.buffer for each in self._allocators.values())]:
            buffer.free()


@functools.cache
def _allocator_class(trt: Any) -> type:
    class OutputAllocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.buffer = Buffer()
            self.shape: Shape = ()

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            try:
                return self.buffer.reserve(size)
            except Fallback:
                return 0  # TensorRT then fails the call.

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return OutputAllocator
