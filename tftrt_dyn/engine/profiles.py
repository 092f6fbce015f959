"""A segment's profiles, from what the probes at the corners of the model's ranges saw at its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tftrt_dyn.engine.manifest import Profile
from tftrt_dyn.engine.ranges import Corners, Numbers, Point
from tftrt_dyn.engine.survey import fill_in
from tftrt_dyn.graph.ir import Ref
from tftrt_dyn.options import ShapeRange, ValueRange


def shape_at(point: Point, ref: Ref, declared: Sequence[int | None]) -> Numbers:
    found = point.survey.facts[ref].spec.shape if ref in point.survey.facts else None
    sizes = fill_in(declared if found is None else found, point.guess)
    return tuple(size if known is None else known for size, known in zip(sizes, declared, strict=True))


def values_at(point: Point, ref: Ref, count: int, guess: int) -> Numbers:
    value = point.survey.facts[ref].value if ref in point.survey.facts else None
    return (guess,) * count if value is None else tuple(value.ravel().tolist())


def derive_profile(
    refs: Sequence[Ref],
    declared: Sequence[Sequence[int | None]],
    shape_inputs: Sequence[int],
    corners: Corners,
    seen: Sequence[Sequence[np.ndarray]],
) -> Profile:
    """`seen` holds inputs that the segment really got. They count where the data, not a range, decides a size."""
    shapes, values = [], []
    seen = seen if corners.opt.survey.guessed else []
    for index, (ref, shape) in enumerate(zip(refs, declared, strict=True)):
        points = [shape_at(point, ref, shape) for point in corners]
        shapes.append(ShapeRange(*_hull(points, [feed[index].shape for feed in seen] * (None in shape))))
        if index in shape_inputs:
            points = [values_at(point, ref, math.prod(shapes[-1].opt), point.guess) for point in corners]
            unknown = corners.opt.survey.facts[ref].value is None if ref in corners.opt.survey.facts else True
            extra = [(0,) * len(points[0])] * unknown + [tuple(feed[index].ravel().tolist()) for feed in seen]
            values.append(ValueRange(*_hull(points, extra)))
    return Profile(shapes, values)


def _hull(corners: Sequence[Numbers], extra: Sequence[Numbers]) -> tuple[Numbers, Numbers, Numbers]:
    columns = list(zip(*corners, *extra, strict=True))
    return tuple(map(min, columns)), corners[1], tuple(map(max, columns))
