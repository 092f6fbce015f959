"""How the host tensors of a lane's call get to the GPU and back, through pinned memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cuda.bindings import driver

from tftrt_dyn.runtime import pinned_arrays, staging
from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.context import Binding, Slot
from tftrt_dyn.runtime.cuda import Buffer, check


class HostCopies:
    """Its pinned block has the layout of the lane's block on the device."""

    def __init__(self) -> None:
        self.pinned = Buffer(pinned=True)
        self._pieces: list[staging.Piece] = []
        self._results: list[tuple[int, int, int]] = []  # To where, from where, how much.

    def begin_inputs(self, call: Call, binding: Binding) -> None:
        pinned, self._pieces = self.pinned.reserve(binding.total_bytes), []
        for slot in binding.inputs:
            staging.begin_copy(self._pieces, pinned + slot.offset, call.pointers[slot.position], slot.size)

    def complete_inputs(self) -> None:
        staging.complete(self._pieces)

    def enqueue_around(self, run: Callable[[int], None], binding: Binding, device: int, stream: int) -> None:
        """The part of a call whose addresses never change, so that a CUDA graph can hold it."""
        pinned, split = self.pinned.address, binding.input_bytes
        if split:
            check(driver.cuMemcpyHtoDAsync(device, pinned, split, stream))
        run(stream)
        if binding.total_bytes > split and not _has_large_outputs(binding):
            check(driver.cuMemcpyDtoHAsync(pinned + split, device + split, binding.total_bytes - split, stream))

    def begin_outputs(self, call: Call, binding: Binding, results: Sequence[Slot], device: int, stream: int) -> None:
        """Outputs that are not among `results`, as the guard is not, stay in the pinned block."""
        is_large, self._results = _has_large_outputs(binding), []
        for slot in binding.outputs:
            target = landing = self.pinned.address + slot.offset
            if slot in results:
                target = call.allocate(slot.position, slot.shape)
            if is_large and slot.size:
                landing = target if pinned_arrays.holds(target) else landing
                check(driver.cuMemcpyDtoHAsync(landing, device + slot.offset, slot.size, stream))
            if landing != target:
                self._results.append((target, landing, slot.size))

    def complete_outputs(self) -> None:
        """The stream must be done."""
        self._pieces = []
        for copy in self._results:
            staging.begin_copy(self._pieces, *copy)
        staging.complete(self._pieces)

    def abandon(self) -> None:
        while self._pieces:
            self._pieces.pop().abandon()


def _has_large_outputs(binding: Binding) -> bool:
    return binding.total_bytes - binding.input_bytes >= pinned_arrays.LEAST_BYTES
