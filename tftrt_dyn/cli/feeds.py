"""The inputs that `verify` and `benchmark` run: the samples, and seeded values in the given shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from absl import flags

from tftrt_dyn.cli.sample_files import read_sample_files
from tftrt_dyn.cli.shapes import read_shapes, written
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.ir import Spec
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.options import Range, ValueRange
from tftrt_dyn.samples import MOST_SAMPLE_BYTES, Feed, declared_inputs, made_up, read_ranges, read_samples


def feeds_for(model: SavedModel, values: flags.FlagValues, corners: Sequence[str]) -> dict[str, list[Feed]]:
    """By signature, at `corners` of each range. One that the flags do not fit has none, unless they name it."""
    declared = declared_inputs(model)
    if any(key not in declared for key in values.signatures or ()):
        raise ConversionError(f"--signatures names {values.signatures}, and the model has {list(declared)}.")
    signatures = {key: declared[key] for key in values.signatures or declared}
    feeds = read_samples(read_sample_files(values.samples), signatures)
    ranges = read_ranges(read_shapes(values, signatures), signatures)
    rng, problems = np.random.default_rng(0), []
    for key, inputs in signatures.items():
        try:
            for profile in ranges[key] or ([] if feeds[key] else [{}]):
                distinct = {str([getattr(each, corner) for each in profile.values()]): corner for corner in corners}
                feeds[key] += [_feed(inputs, profile, corner, rng) for corner in distinct.values()]
        except ConversionError as error:
            problems.append(f"No inputs for the signature {key!r}: {error}")
    if not any(feeds.values()) or (problems and values.signatures):
        raise ConversionError(problems[0] if problems else f"{model.path} has no signature with dense inputs.")
    return feeds


def _feed(inputs: Mapping[str, Spec], profile: Mapping[str, Range], corner: str, rng: np.random.Generator) -> Feed:
    feed = {}
    for name, spec in inputs.items():
        if spec.dtype == tf.string:
            raise ConversionError(f"{name!r} holds strings. Pass --samples.")
        if name not in profile and not spec.is_static:
            example = written({name: spec.shape or (1, 1)})
            raise ConversionError(f"the shape of {name!r} varies. Pass --samples, or shapes as in --shapes={example}.")
        numbers: Any = getattr(profile[name], corner) if name in profile else spec.shape
        if isinstance(profile.get(name), ValueRange):
            array: Any = np.reshape(numbers, tf.TensorShape(spec.shape).as_list())
        elif math.prod(numbers) * 4 > MOST_SAMPLE_BYTES:
            raise ConversionError(
                f"{written({name: numbers})} is over {MOST_SAMPLE_BYTES >> 30} GiB. Pass a smaller one."
            )
        else:
            array = made_up(np.dtype(spec.dtype.as_numpy_dtype), numbers, rng)
        feed[name] = np.asarray(array, spec.dtype.as_numpy_dtype)
    return feed
