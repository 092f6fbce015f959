"""When a batch of host tensors is split, so that one part's copy to the GPU overlaps another's compute."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tftrt_dyn.engine.manifest import EngineEntry, Plan, Profile
from tftrt_dyn.runtime.call import Shape, batch_size, with_batch

CHUNK_BYTES, MOST_CHUNKS = 3 << 20, 4


def chunk_rows(entry: EngineEntry, plan: Plan, profile: Profile, shapes: Sequence[Shape]) -> int | None:
    """The rows in each part, or None if the batch stays whole."""
    batch = batch_size(plan, shapes)
    if not batch or entry.shape_inputs or not all(entry.batched_outputs or [False]):
        return None
    pairs = zip(shapes, entry.input_dtypes, strict=True)
    size = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in pairs)
    rows = -(-batch // max(1, min(MOST_CHUNKS, size // CHUNK_BYTES)))
    fits = all(profile.covers(part, ()) for part in chunk_shapes(plan, shapes, rows))
    return rows if fits and rows < batch else None


def chunk_shapes(plan: Plan, shapes: Sequence[Shape], rows: int) -> list[tuple[Shape, ...]]:
    """Those of a full part and of the last."""
    return [with_batch(plan, shapes, count) for count in (rows, (batch_size(plan, shapes) or 0) % rows or rows)]
