"""Choose the ranges of a model's inputs: valid, generous, and true to what the user gave."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tftrt_dyn.engine.survey import Fact, Survey
from tftrt_dyn.errors import ConversionError, NodeRefused
from tftrt_dyn.graph.ir import Graph, Ref, Spec
from tftrt_dyn.options import Options, Range, ShapeRange, ValueRange

Feed = Mapping[str, np.ndarray]
Numbers = tuple[int, ...]

LARGEST_TENSOR = 2**31 - 1  # Elements; many of TensorRT's kernels index with 32 bits.
# An engine with a size that depends on data takes the memory of its largest shapes in every call.
_LARGEST_WITH_SIZES_FROM_DATA = 2**27
_SMALL_SIZES = (1, 2, 4, 8, 16, 32, 64, 96, 128, 224, 256, 512)
_TYPICAL_SIZES = (128, 256, 64, 32, 512, 16, 8, 4, 2, 1, 299, 384, 1024, 3, 0)
_LARGE_SIZES = (4096, 2048, 1024, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1)
_LARGE_BATCH, _LEAST_LARGE_BATCH, _LARGE_ROW_COUNT = 64, 16, 65536
_TYPICAL_GUESS = 16
_MOST_PROFILES = 8


@dataclass
class Inputs:
    """What is known of a graph's inputs. Keys are Placeholder names; captured resources have no entry."""

    names: dict[str, str]  # As the user knows them.
    samples: list[Feed] = field(default_factory=list)
    ranges: list[dict[str, Range]] = field(default_factory=list)  # One dict for each profile asked for.

    def add_samples(self, samples: Sequence[Feed]) -> None:
        """Signatures that share a graph usually get the same samples, which should count once."""

        def same(a: Feed, b: Feed) -> bool:
            return all(np.array_equal(a[name], b[name]) for name in a)

        if len(samples) != len(self.samples) or not all(map(same, samples, self.samples)):
            self.samples += samples

    def spec(self, graph: Graph, name: str) -> Spec:
        """The signature's spec, with a rank where only the samples or ranges give one."""
        spec = graph.spec(Ref(name))
        ranks = [len(given[name].min) for given in self.ranges if isinstance(given.get(name), ShapeRange)]
        ranks += [sample[name].ndim for sample in self.samples if name in sample]
        return Spec(spec.dtype, (None,) * ranks[0]) if spec.shape is None and ranks else spec


class Point(NamedTuple):
    """Fixed shapes (and values, where they are sizes) of the inputs, and all that follows from them."""

    shapes: dict[str, Numbers]
    values: dict[str, Numbers]
    guess: int
    survey: Survey


class Corners(NamedTuple):
    min: Point
    opt: Point
    max: Point


class RangeFinder:
    def __init__(
        self, graph: Graph, inputs: Inputs, native: Mapping[str, str], size_inputs: Iterable[str], options: Options
    ) -> None:
        self._graph, self._inputs, self._native, self._options = graph, inputs, native, options
        self._specs = {name: inputs.spec(graph, name) for name in graph.inputs}
        self._shapes = {name: spec.shape for name in inputs.names if (spec := self._specs[name]).shape is not None}
        self._size_inputs = [name for name in size_inputs if name in self._shapes]
        self._probed: dict[str, Survey | NodeRefused] = {}
        self._failure = ""
        free_axes = [shape[1:].count(None) for shape in self._shapes.values()]
        self._free_axes = max([0, *free_axes, *(math.prod(self._shapes[name]) for name in self._size_inputs)])  # type: ignore[arg-type]

    def sample_points(self) -> list[Point]:
        """One point for each distinct sample shape."""
        distinct = {str([feed[name].shape for name in self._shapes]): feed for feed in self._inputs.samples}
        return [self._require([self._numbers(feed)], [_TYPICAL_GUESS], "a sample") for feed in distinct.values()]

    def corners(self) -> list[Corners]:
        found = [self._corners(given) for given in self._inputs.ranges or [{}]]
        # Where sizes must fit each other, as in a reshape, no one range holds all the samples.
        limited = self._inputs.ranges or (self._options.max_batch_size and not self._size_inputs)
        for numbers in map(self._numbers, [] if limited else self._inputs.samples):
            missed = len(found) < _MOST_PROFILES and not any(_holds(corners, numbers) for corners in found)
            if missed and (point := self._probe(numbers, _TYPICAL_GUESS)):
                found.append(Corners(point, point, point))
        return found

    def _corners(self, given: Mapping[str, Range]) -> Corners:
        seen = [self._numbers(feed) for feed in self._inputs.samples]
        typical = [*(224,) * (self._free_axes > 1), *_TYPICAL_SIZES]
        by_size = sorted(seen, key=lambda point: sum(math.prod(point[0][name]) for name in self._shapes))
        starts = by_size[len(seen) // 2 :] or [self._uniform(1, size) for size in typical]
        opt = self._require([self._override(each, given, "opt") for each in starts], [_TYPICAL_GUESS, 1], "opt")
        seen = seen or [opt[:2]]
        low, high = _merge(seen, min), _merge(seen, max)

        lows = [
            _merge([low, self._uniform(1, size, value)], min) for size in _SMALL_SIZES for value in _lower_values(size)
        ]
        lows += [_merge([low, self._uniform(1, 2**31)], min), low, opt[:2]]
        smallest = self._require([self._override(each, given, "min") for each in lows], [1, opt.guess], "min")
        return Corners(smallest, opt, self._largest(given, high, opt))

    def _largest(self, given: Mapping[str, Range], high: tuple[dict, dict], opt: Point) -> Point:
        reach = max([0, *(size for shape in [*(s[1:] for s in high[0].values()), *high[1].values()] for size in shape)])
        limit = max(256, 4 * reach) if self._inputs.samples else 2048 if self._free_axes > 1 else 4096
        batch = max([1, *(high[0][name][0] for name, shape in self._shapes.items() if shape[:1] == (None,))])
        wanted = max(
            2 * batch, _LARGE_BATCH if self._free_axes or opt.survey.largest_tensor > 4096 * batch else _LARGE_ROW_COUNT
        )
        wanted = self._options.max_batch_size or wanted

        def candidate(rows: int, size: int) -> tuple[dict, dict]:
            return self._override(_merge([high, self._uniform(rows, min(size, limit))], max), given, "max")

        # First the sizes that are valid and leave room for a modest batch, then the batch that fits.
        most, least = LARGEST_TENSOR, max(batch, _LEAST_LARGE_BATCH)
        if opt.survey.has_sizes_from_data:
            most, least = _LARGEST_WITH_SIZES_FROM_DATA, 2 * batch
        least = self._options.max_batch_size or least
        for size in _LARGE_SIZES:
            point = self._probe(candidate(least, size), max(size, opt.guess))
            if point and point.survey.largest_tensor <= most:
                for rows in _halves(wanted, least):
                    if point.survey.largest_tensor * rows // least <= most:
                        wider = self._probe(candidate(rows, size), point.guess)
                        if wider and wider.survey.largest_tensor <= most:
                            return wider
                return point
        return self._require([self._override(each, given, "max") for each in (high, opt[:2])], [opt.guess], "max")

    def _numbers(self, feed: Feed) -> tuple[dict, dict]:
        values = {name: tuple(feed[name].ravel().tolist()) for name in self._size_inputs}
        return {name: feed[name].shape for name in self._shapes}, values

    def _uniform(self, batch: int, size: int, value: int | None = None) -> tuple[dict, dict]:
        shapes = {
            name: tuple((size if axis else batch) if known is None else known for axis, known in enumerate(shape))
            for name, shape in self._shapes.items()
        }
        value = size if value is None else value
        return shapes, {name: (value,) * math.prod(shapes[name]) for name in self._size_inputs}

    def _override(self, point: Sequence[dict], given: Mapping[str, Range], corner: str) -> tuple[dict, dict]:
        shapes = {name: getattr(r, corner) for name, r in given.items() if isinstance(r, ShapeRange)}
        values = {name: getattr(r, corner) for name, r in given.items() if isinstance(r, ValueRange)}
        # An input with no range of its own shares the batch of those that have one.
        batches = {shape[0] for name, shape in shapes.items() if self._shapes[name][:1] == (None,)}
        rest = dict(point[0])
        if len(batches) == 1 and not self._inputs.samples:
            rest |= {name: (*batches, *rest[name][1:]) for name in rest if self._shapes[name][:1] == (None,)}
        if limit := self._options.max_batch_size:
            rest |= {n: (min(limit, rest[n][0]), *rest[n][1:]) for n in rest if self._shapes[n][:1] == (None,)}
        return rest | shapes, point[1] | values

    def _require(self, candidates: Sequence[Sequence[dict]], guesses: Sequence[int], what: str) -> Point:
        for numbers in candidates:
            for guess in guesses:
                point = self._probe(numbers, guess)
                if point and point.survey.excused and what not in ("min", "max"):
                    self._failure = f"it needs {point.survey.excused[0]}"
                elif point:
                    return point
        raise ConversionError(
            f"The model does not accept the shapes for {what}: {self._failure}. "
            "Pass `samples` or `shapes` that the model runs on."
        )

    def _probe(self, numbers: Sequence[dict], guess: int) -> Point | None:
        shapes, values = numbers
        key = str((shapes, values))
        survey = self._probed.get(key) or self._probed.get(f"{key}{guess}")
        if survey is None:
            facts = [self._fact(name, shapes, values) for name in self._graph.inputs]
            try:
                survey = Survey(self._graph, facts, self._native, "dynamic_shape", guess)
            except NodeRefused as refusal:
                survey = refusal
            self._probed[key if isinstance(survey, Survey) and not survey.guessed else f"{key}{guess}"] = survey
        if isinstance(survey, Survey):
            return Point(shapes, values, guess, survey)
        shown = ", ".join(
            f"{self._inputs.names[name]} {list(values.get(name, shape))}" for name, shape in shapes.items()
        )
        self._failure = f"with {shown}, node {survey.node!r} fails ({survey.reason})"
        return None

    def _fact(self, name: str, shapes: Mapping[str, Numbers], values: Mapping[str, Numbers]) -> Fact:
        dtype, shape = self._specs[name]
        contents = np.array(values[name], dtype.as_numpy_dtype).reshape(shapes[name]) if name in values else None
        return Fact(Spec(dtype, shapes.get(name, shape)), contents)


def _holds(corners: Corners, numbers: Sequence[dict]) -> bool:
    low, high = corners.min[:2], corners.max[:2]
    return _merge([low, numbers], min) == low and _merge([high, numbers], max) == high


def _lower_values(size: int) -> Sequence[int]:
    """Positions may be negative and paddings 0, so those come before the least size."""
    return (-_LARGE_SIZES[0], 0, 1) if size == 1 else (size,)


def _halves(start: int, stop: int) -> Iterator[int]:
    while start > stop:
        yield start
        start //= 2


def _merge(points: Sequence[Sequence[dict]], pick: object) -> tuple[dict, dict]:
    """The least or greatest of each number."""
    shapes, values = (
        {name: tuple(map(pick, zip(*(part[name] for part in parts), strict=True))) for name in parts[0]}  # type: ignore[call-overload]
        for parts in zip(*points, strict=True)
    )
    return shapes, values
