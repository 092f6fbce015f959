"""One call of an engine, as raw memory, whoever owns that memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tftrt_dyn.engine.manifest import EngineEntry, Plan
from tftrt_dyn.runtime import pinned_arrays

Shape = tuple[int, ...]
_TENSOR_ALIGNMENT = 64  # TensorFlow makes a tensor of an array without a copy if it is aligned to this.
_UNSET = np.empty(0)


@dataclass(slots=True)
class Call:
    shapes: tuple[Shape, ...]
    pointers: Sequence[int]
    allocate: Callable[[int, Shape], int]  # Makes an output, and gives its address.
    # For GPU tensors: the stream that orders them, and a source of temporary memory on that stream.
    stream: int | None = None
    scratch: Callable[[int], int] | None = None
    on_host: Sequence[int] = ()  # Those of the inputs that are in host memory all the same.
    owner: object = None  # Keeps the inputs alive, if nobody else does.


def host_array(pointer: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """A view of host memory."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(pointer)) if size else None)


def call_on_arrays(
    inputs: Sequence[np.ndarray],
    input_dtypes: Sequence[DTypeLike],
    output_dtypes: Sequence[DTypeLike],
    gpu: int | None = None,
) -> tuple[Call, list[np.ndarray]]:
    """A call, and the list in which it leaves its outputs. With `gpu`, large ones may be in pinned memory."""
    arrays = [np.asarray(array, dtype, order="C") for array, dtype in zip(inputs, input_dtypes, strict=True)]
    outputs = [_UNSET] * len(output_dtypes)

    def allocate(index: int, shape: Shape) -> int:
        dtype = np.dtype(output_dtypes[index])
        size = math.prod(shape) * dtype.itemsize
        if gpu is None or (block := pinned_arrays.take(size, gpu)) is None:
            block = np.empty(size + _TENSOR_ALIGNMENT, np.uint8)
        start = block.ctypes.data
        offset = -start % _TENSOR_ALIGNMENT
        outputs[index] = np.ndarray(shape, dtype, block, offset)
        return start + offset

    return Call(tuple([x.shape for x in arrays]), [x.ctypes.data for x in arrays], allocate, owner=arrays), outputs


def batch_size(plan: Plan, shapes: Sequence[Shape]) -> int | None:
    """The first dim that the inputs with an unknown one share, if they do."""
    sizes = {shape[:1] for shape, declared in zip(shapes, plan.recipe.shapes, strict=True) if declared[:1] == [None]}
    return next(iter(sizes.pop()), None) if len(sizes) == 1 else None


def with_batch(plan: Plan, shapes: Sequence[Shape], rows: int) -> tuple[Shape, ...]:
    pairs = zip(shapes, plan.recipe.shapes, strict=True)
    return tuple((rows, *shape[1:]) if declared[:1] == [None] else shape for shape, declared in pairs)


def split(call: Call, entry: EngineEntry, plan: Plan, rows: int) -> Iterator[Call]:
    """Calls of at most `rows` examples, which together fill the outputs of `call`."""
    total = batch_size(plan, call.shapes) or 0
    made: dict[int, int] = {}

    def row_bytes(shape: Shape, dtype: str) -> int:
        return math.prod(shape[1:]) * np.dtype(dtype).itemsize

    for start in range(0, total, rows):

        def allocate(index: int, shape: Shape, start: int = start) -> int:
            batched = bool(entry.batched_outputs and entry.batched_outputs[index])
            if index not in made:
                made[index] = call.allocate(index, (total, *shape[1:]) if batched else shape)
            return made[index] + batched * start * row_bytes(shape, entry.output_dtypes[index])

        parts = zip(call.pointers, call.shapes, entry.input_dtypes, plan.recipe.shapes, strict=True)
        pointers = [at + (known[:1] == [None]) * start * row_bytes(shape, dtype) for at, shape, dtype, known in parts]
        shapes = with_batch(plan, call.shapes, min(rows, total - start))
        yield replace(call, shapes=shapes, pointers=pointers, allocate=allocate)
