"""Choose warm-up requests. Each has run, since one that fails stops Serving from loading the model."""

from __future__ import annotations

import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.export.prediction_log import MOST_RECORDS, Request
from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Spec
from tftrt_dyn.graph.saved_model import SavedModel, summary
from tftrt_dyn.graph.units import Unit
from tftrt_dyn.options import Range, ValueRange
from tftrt_dyn.report import Report
from tftrt_dyn.samples import Feed, Signatures, made_up, read_samples

Shapes = dict[str, tuple[int, ...]]

_MOST_SHAPES = 16  # Of one signature's samples: each lengthens the export and every load.
_LEAVES_NO_TRACE = re.compile(
    r"ReadVariableOp|ResourceGather.*|VariableShape|VarIsInitializedOp|LookupTable(Find|Size|Export).*|Assert"
    r"|CheckNumerics.*|Print.*|Random.*|TruncatedNormal|Multinomial|TensorArray.*|Stack.*|CudnnRNN.*|(Ref)?Switch"
)
_log = logging.getLogger("tftrt_dyn")


class Warmup:
    """`read` is `compile_model`'s hook, so that bad requests are refused before anything is built."""

    def __init__(self, model: SavedModel, given: Any) -> None:
        self._model, self._given = model, given
        self.real: list[Request] = []

    def read(self, units: Sequence[Unit], specs: Signatures, samples: Mapping[str, list[Feed]]) -> None:
        self._specs = specs
        self._stateless = {key: specs[key] for unit in units if not _writes(unit.graph) for key in unit.signatures}
        self._shapes = {key: _distinct_shapes(feeds) for key, feeds in samples.items()}
        if self._given is not None:
            self.real = self._read_real()

    def _read_real(self) -> list[Request]:
        given = self._given
        is_keyed = isinstance(given, Mapping) and set(given) <= set(self._specs)
        try:
            feeds = read_samples(given, self._specs if is_keyed else self._stateless or self._specs)
        except ConversionError as error:
            raise ConversionError(f"In `warmup`: {str(error).replace('`samples`', 'it')}") from None
        requests = [Request(key, feed) for key in feeds for feed in feeds[key]]
        # Reading stops at a limit of its own, so a list's length may be more than was read.
        listed = [len(each) for each in (given.values() if is_keyed else [given]) if isinstance(each, list)]
        if max([len(requests), *listed]) > MOST_RECORDS:
            raise ConversionError(
                f"`warmup` makes more than the {MOST_RECORDS} requests that Serving loads, counting one for each "
                "signature that a feed fits. Pass fewer."
            )
        with self._model.session() as session:
            for key in feeds:
                for number, feed in enumerate(feeds[key], 1):
                    if failure := self._failure(session, Request(key, feed)):
                        raise ConversionError(
                            f"Warm-up request {number} fails in {key!r}, so Serving would not load the model: {failure}"
                        )
        return requests

    def synthetic(self, report: Report) -> list[Request]:
        requests = []
        with self._model.session() as session:
            for key, specs in self._stateless.items():
                found, failure = [], "an input's rank is unknown"
                for feeds in _candidates(specs, self._shapes[key], report.signatures[key].ranges):
                    for feed in feeds:
                        if not (failure := self._failure(session, Request(key, feed))):
                            found.append(Request(key, feed))
                            break
                if not found:
                    remedy = "Pass real ones as `warmup`"
                    _log.warning("tftrt_dyn: synthetic warm-up requests fail in %r (%s). %s.", key, failure, remedy)
                requests += found
        return requests[:MOST_RECORDS]

    def _failure(self, session: Any, request: Request) -> str:
        """The source model stands in for the converted one, which answers whenever it does."""
        signature = self._model.signatures[request.signature]
        feed = {signature.inputs[name].name: array for name, array in request.feed.items()}
        try:
            session.run([info.name for info in signature.outputs.values()], feed)
        except tf.errors.OpError as error:
            return summary(error) or type(error).__name__
        return ""


def _writes(graph: Graph) -> bool:
    """Whether a call may change what later calls see."""
    names = {node.op for node in graph.all_nodes() if not node.bodies and not _LEAVES_NO_TRACE.fullmatch(node.op)}
    return any(ops.is_stateful(name) or ops.takes_refs(name) for name in names)


def _distinct_shapes(feeds: Sequence[Feed]) -> list[Shapes]:
    """Spread from the smallest to the largest."""
    distinct = {str(shapes := {name: array.shape for name, array in feed.items()}): shapes for feed in feeds}
    ordered = sorted(distinct.values(), key=lambda shapes: sum(map(math.prod, shapes.values())))
    return [ordered[at] for at in np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_SHAPES)).round().astype(int)]


def _candidates(
    specs: Mapping[str, Spec], seen: Sequence[Shapes], profiles: Sequence[Mapping[str, Range]]
) -> Iterator[Iterator[Feed]]:
    """For each shape worth warming, feeds to try in turn. A profile that holds no sample gets its preferred shape."""

    def shapes_in(profile: Mapping[str, Range]) -> dict[str, Range]:
        return {name: allowed for name, allowed in profile.items() if not isinstance(allowed, ValueRange)}

    def holds(profile: Mapping[str, Range], shapes: Shapes) -> bool:
        return all(shapes[name] in allowed for name, allowed in shapes_in(profile).items())

    for shapes in seen:
        yield _feeds(specs, shapes, sorted(profiles, key=lambda profile: not holds(profile, shapes)))
    for profile in profiles:
        if set(specs) <= set(profile) and not any(holds(profile, shapes) for shapes in seen):
            declared = {name: spec.shape for name, spec in specs.items()}
            yield _feeds(specs, declared | {name: it.opt for name, it in shapes_in(profile).items()}, [profile])


def _feeds(
    specs: Mapping[str, Spec], shapes: Mapping[str, Any], profiles: Sequence[Mapping[str, Range]]
) -> Iterator[Feed]:
    """Sizes come from the profiles. Other integers are all 1, then all 0, which suits most indices and masks."""
    rng = np.random.default_rng(0)
    sizes = {
        tuple((name, getattr(it, corner)) for name, it in profile.items() if isinstance(it, ValueRange)): None
        for corner in ("opt", "min")
        for profile in profiles
    }
    for values, whole in itertools.product(map(dict, sizes), (1, 0)):
        feed = {}
        for name, (dtype, _) in specs.items():
            if name in values:
                feed[name] = np.array(values[name], dtype.as_numpy_dtype).reshape(shapes[name])
            elif dtype.is_floating:
                feed[name] = made_up(np.dtype(dtype.as_numpy_dtype), shapes[name], rng)
            else:
                feed[name] = np.full(shapes[name], b"" if dtype == tf.string else whole, dtype.as_numpy_dtype)
        yield feed
