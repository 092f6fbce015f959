"""TF-TRT's four ways to turn the shapes of some feeds into optimisation profiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tftrt_dyn.graph.ir import Spec
from tftrt_dyn.options import ShapeRange
from tftrt_dyn.samples import Feed

RANGE, OPTIMAL, RANGE_OPTIMAL, IMPLICIT_BATCH = "Range", "Optimal", "Range+Optimal", "ImplicitBatchModeCompatible"
_MOST_PROFILES = 16  # Each is tuned on its own. One range covers the shapes past these.


def profiles_for(strategy: str, feeds: Sequence[Feed], inputs: Mapping[str, Spec]) -> list[dict[str, ShapeRange]]:
    """A call takes the first profile that covers it, so the narrow ones come first."""
    distinct = list(dict.fromkeys(tuple(feed[name].shape for name in inputs) for feed in feeds))
    whole = [ShapeRange(np.min(shapes, 0), max=np.max(shapes, 0)) for shapes in zip(*distinct, strict=True)]

    def around(shape: tuple[int, ...], spec: Spec) -> ShapeRange:
        batch_varies = strategy == IMPLICIT_BATCH and shape and (spec.shape is None or spec.shape[0] is None)
        return ShapeRange((min(1, shape[0]), *shape[1:]) if batch_varies else shape, shape)

    profiles = [list(map(around, shapes, inputs.values())) for shapes in distinct[:_MOST_PROFILES]]
    if strategy == RANGE:
        profiles = [whole]
    elif (strategy == RANGE_OPTIMAL and len(distinct) > 1) or len(distinct) > _MOST_PROFILES:
        profiles.append(whole)
    return [dict(zip(inputs, ranges, strict=True)) for ranges in profiles]
