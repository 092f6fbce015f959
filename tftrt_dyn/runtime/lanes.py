"""Lanes: an execution context with the memory to serve one call at a time."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from cuda.bindings import driver

from tftrt_dyn.errors import Fallback, GuardFailed
from tftrt_dyn.runtime import capture_gate
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.context import Binding, Context, Slot
from tftrt_dyn.runtime.cuda import ALIGNMENT, WORKSPACE_ALIGNMENT, Buffer, OnDevice, aligned, check
from tftrt_dyn.runtime.host_copies import HostCopies
from tftrt_dyn.runtime.loaded_plan import LoadedPlan


class Lane:
    """A call is `stage`d, `start`ed and `finish`ed in separate steps, so that the parts of a batch overlap.

    A lane serves either host tensors, on a stream of its own, or the GPU tensors of one TensorFlow stream.
    """

    def __init__(self, plan: LoadedPlan, profile: int, stream: int | None, for_graph: bool = False) -> None:
        self._own_stream = int(check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._stream = self._own_stream if stream is None else stream
        self._cuda_stream = driver.CUstream(self._stream)
        self._guarded, self._on_device = plan.plan.guarded, OnDevice(plan.device)
        self._device, self._copies = Buffer(), HostCopies()
        self._graph = None
        self._pointed: Binding | None = None
        try:
            self._context = Context(plan, profile, self._own_stream, for_graph)
            check(driver.cuStreamSynchronize(self._own_stream))  # A profile is set asynchronously.
        except Fallback:
            driver.cuStreamDestroy(self._own_stream)
            raise

    @property
    def size(self) -> int:
        return self._device.size

    @property
    def is_worn(self) -> bool:
        return self._context.kernels.is_worn

    def record(self, call: Call, values: tuple[Shape, ...], as_graph: bool) -> None:
        """Prepare for the shapes of `call`, which has host tensors, and perhaps capture the run as one CUDA graph.

        The lane then serves only those shapes. The graph uses the lane's own memory, so callers' addresses may change.
        """
        stream = self._own_stream
        binding = self._bind_to_own_memory(call, values, stream)
        if as_graph and not self._context.is_capturable(stream):
            raise Fallback("not_capturable", "it needs the host while it runs")
        self._copies.begin_inputs(call, binding)
        self._copies.complete_inputs()
        self._enqueue_with_copies(binding, stream)
        check(driver.cuStreamSynchronize(stream))
        if as_graph:
            self._capture(binding, stream)
        elif self._stream != stream:  # It will work in TensorFlow's memory.
            self._device.free()

    def _capture(self, binding: Binding, stream: int) -> None:
        with capture_gate.capturing():
            check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                if self._stream == stream:
                    self._enqueue_with_copies(binding, stream)
                else:
                    self._context.enqueue(stream)
            finally:
                captured = driver.cuStreamEndCapture(stream)
        graph = check(captured)
        self._graph = check(driver.cuGraphInstantiate(graph, 0))
        check(driver.cuGraphDestroy(graph))
        check(driver.cuGraphUpload(self._graph, stream))
        check(driver.cuStreamSynchronize(stream))

    def stage(self, call: Call, values: tuple[Shape, ...]) -> None:
        if call.stream is None:
            self._copies.begin_inputs(call, self._bind_to_own_memory(call, values, self._stream))

    def start(self, call: Call, values: tuple[Shape, ...]) -> None:
        if call.stream is None:
            self._start_from_host(call, values)
        elif self._graph:
            self._start_graph_on_gpu(call, values)
        else:
            self._start_in_place(call, values)

    def finish(self, call: Call) -> None:
        if call.stream is None or self._guarded:
            check(driver.cuStreamSynchronize(self._cuda_stream))
        if self._guarded and not ctypes.c_bool.from_address(self._guard).value:
            raise GuardFailed
        self._copies.complete_outputs()
        for index in self._context.late_outputs:
            address, shape, size = self._context.late_output(index)
            self._copy(call.allocate(index, shape), address, size)
        if self._context.late_outputs and call.stream is None:  # TensorFlow pins host tensors that go on to a GPU.
            check(driver.cuStreamSynchronize(self._cuda_stream))

    def _bind_to_own_memory(self, call: Call, values: tuple[Shape, ...], stream: int) -> Binding:
        binding = self._context.bind(call.shapes, values, stream)
        if binding is not self._pointed:
            start = self._device.reserve(binding.total_bytes + binding.workspace_bytes)
            slots = binding.inputs + binding.outputs
            self._context.point(slots, [start + slot.offset for slot in slots], start + binding.total_bytes)
            self._pointed = binding
        return binding

    def _enqueue_with_copies(self, binding: Binding, stream: int) -> None:
        self._copies.enqueue_around(self._context.enqueue, binding, self._device.address, stream)

    def _start_from_host(self, call: Call, values: tuple[Shape, ...]) -> None:
        binding = self._bind_to_own_memory(call, values, self._stream)
        self._copies.complete_inputs()
        if self._graph:
            check(driver.cuGraphLaunch(self._graph, self._cuda_stream))
        else:
            self._enqueue_with_copies(binding, self._stream)
        results = self._without_guard(binding.outputs)
        self._copies.begin_outputs(call, binding, results, self._device.address, self._stream)
        if self._guarded:
            self._guard = self._copies.pinned.address + binding.outputs[-1].offset

    def _start_graph_on_gpu(self, call: Call, values: tuple[Shape, ...]) -> None:
        binding, device = self._bind_to_own_memory(call, values, self._stream), self._device.address
        for slot in binding.inputs:
            self._copy(device + slot.offset, call.pointers[slot.position], slot.size)
        check(driver.cuGraphLaunch(self._graph, self._cuda_stream))
        for slot in self._without_guard(binding.outputs):
            self._copy(call.allocate(slot.position, slot.shape), device + slot.offset, slot.size)
        if self._guarded:
            self._fetch_guard(device + binding.outputs[-1].offset)

    def _start_in_place(self, call: Call, values: tuple[Shape, ...]) -> None:
        """TensorRT works on TensorFlow's tensors and in TensorFlow's memory."""
        assert call.scratch
        binding = self._context.bind(call.shapes, values, self._stream)
        outputs = self._without_guard(binding.outputs)
        slots = binding.inputs + binding.outputs
        given = [call.pointers[slot.position] for slot in binding.inputs]
        given += [call.allocate(slot.position, slot.shape) for slot in outputs] + [0] * self._guarded
        # Empty tensors have no address, and slices of larger ones may not be aligned.
        used = [
            at if at and not at % ALIGNMENT else call.scratch(slot.size) for at, slot in zip(given, slots, strict=True)
        ]
        moved = [(index, slot.size) for index, slot in enumerate(slots) if given[index] and used[index] != given[index]]
        self._context.point(slots, used, aligned(call.scratch(binding.workspace_bytes + WORKSPACE_ALIGNMENT)))
        self._pointed = None
        for index, size in moved:
            if index < len(binding.inputs):
                self._copy(used[index], given[index], size)
        self._context.enqueue(self._stream)
        for index, size in moved:
            if index >= len(binding.inputs):
                self._copy(given[index], used[index], size)
        if self._guarded:
            self._fetch_guard(used[-1])

    def _without_guard(self, outputs: Sequence[Slot]) -> Sequence[Slot]:
        return outputs[:-1] if self._guarded else outputs

    def _fetch_guard(self, address: int) -> None:
        self._guard = self._copies.pinned.reserve(1)
        self._copy(self._guard, address, 1)

    def _copy(self, to: int, source: int, size: int) -> None:
        if size:
            check(driver.cuMemcpyAsync(to, source, size, self._cuda_stream))

    def drain(self) -> None:
        """Wait out whatever a failed call has queued, before its tensors go away."""
        self._copies.abandon()
        driver.cuStreamSynchronize(self._cuda_stream)

    def close(self) -> None:
        with self._on_device:
            self.drain()
            if self._graph:
                driver.cuGraphExecDestroy(self._graph)
            self._context.close()
            self._device.free()
            self._copies.pinned.free()
            driver.cuStreamDestroy(self._own_stream)
