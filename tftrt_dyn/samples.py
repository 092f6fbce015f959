"""Samples and shape ranges, in the forms that people write them, matched to a model's signatures."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.ir import Spec
from tftrt_dyn.graph.ops import decode_shape
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.options import Range, ShapeRange, ValueRange

Signatures = Mapping[str, Mapping[str, Spec]]  # Each signature's inputs, in positional order.
Feed = dict[str, np.ndarray]

# Reading stops at either limit, so that an endless dataset is fine.
MOST_SAMPLES, MOST_SAMPLE_BYTES = 1000, 4 << 30


def declared_inputs(model: SavedModel) -> dict[str, dict[str, Spec]]:
    """Each signature's inputs as its SignatureDef declares them, in alphabetical order."""
    return {
        key: {
            name: Spec(tf.as_dtype(info.dtype).base_dtype, decode_shape(info.tensor_shape))
            for name, info in sorted(signature.inputs.items())
        }
        for key, signature in model.signatures.items()
        if all(info.name for info in signature.inputs.values())  # Sparse and ragged inputs have no one tensor.
    }


def read_samples(samples: Any, signatures: Signatures) -> dict[str, list[Feed]]:
    """Feeds that name no signature go to every signature that they fit."""
    found: dict[str, list[Feed]] = {key: [] for key in signatures}
    for keys, given in _by_signature(samples, signatures, "samples"):
        size = count = 0
        for count, feed in enumerate(itertools.islice(_feeds(given, signatures[keys[0]]), MOST_SAMPLES), 1):
            errors = []
            for key in keys:
                try:
                    found[key].append(read_feed(feed, signatures[key]))
                    size += sum(array.nbytes for array in found[key][-1].values())
                except ConversionError as error:
                    errors.append(f"Sample {count} does not fit the signature {key!r}: {error}")
            if len(errors) == len(keys):
                raise ConversionError(errors[0])
            if size > MOST_SAMPLE_BYTES:
                break
        if not count and not isinstance(given, Sequence):
            raise ConversionError("`samples` gave nothing. A generator can be used only once: make a new one.")
    for key, feeds in found.items():
        for name in signatures[key]:
            if len(ranks := {feed[name].ndim for feed in feeds}) > 1:
                raise ConversionError(f"The samples for {name!r} have the ranks {sorted(ranks)}. Use one rank.")
    return found


def read_feed(feed: Any, inputs: Mapping[str, Spec]) -> Feed:
    if isinstance(feed, tuple) and set(getattr(feed, "_fields", ())) == set(inputs):
        feed = {name: getattr(feed, name) for name in inputs}
    if not isinstance(feed, Mapping):
        is_group = isinstance(feed, tuple | list) and (len(inputs) != 1 or any(map(_is_array, feed)))
        parts = feed if is_group else [feed]
        if len(parts) != len(inputs):
            raise ConversionError(
                f"it has {len(parts)} tensors, and the inputs are {list(inputs)}. Leave out labels, or use a dict."
            )
        feed = dict(zip(inputs, parts, strict=True))
    if set(feed) != set(inputs):
        raise ConversionError(f"it has {list(feed)}, and the inputs are {list(inputs)}.")
    return {name: _read_array(name, feed[name], spec) for name, spec in inputs.items()}


def read_ranges(shapes: Any, signatures: Signatures) -> dict[str, list[dict[str, Range]]]:
    """`shapes` is a dict by input name, a list of them (one for each profile), or either by signature."""
    found: dict[str, list[dict[str, Range]]] = {key: [] for key in signatures}
    for keys, given in _by_signature(shapes, signatures, "shapes"):
        names = sorted({name for key in keys for name in signatures[key]})
        if isinstance(given, Range) and len(names) == 1:
            given = {names[0]: given}
        for profile in given if isinstance(given, list | tuple) else [given]:
            if not isinstance(profile, Mapping):
                raise ConversionError(f"`shapes` must be a dict from input names ({names}) to ShapeRanges.")
            if unknown := [name for name in profile if name not in names]:
                raise ConversionError(f"`shapes` names {unknown}, and the inputs are {names}.")
            for key in keys:
                inputs = signatures[key]
                if ranges := {
                    name: _read_range(name, it, inputs[name]) for name, it in profile.items() if name in inputs
                }:
                    found[key].append(ranges)
    return found


def _by_signature(given: Any, signatures: Signatures, what: str) -> list[tuple[list[str], Any]]:
    everyone = sorted(signatures, key=lambda key: key != "serving_default")
    names = sorted({name for inputs in signatures.values() for name in inputs})
    if given is None:
        return []
    if not isinstance(given, Mapping) or (any(key in names for key in given) and not _is_keyed(given, signatures)):
        return [(everyone, given)]
    if unknown := [key for key in given if key not in signatures]:
        raise ConversionError(
            f"`{what}` names {unknown}. The signatures are {list(signatures)}, and the inputs {names}."
        )
    return [([key], each) for key, each in given.items()]


def _is_keyed(given: Mapping[str, Any], signatures: Signatures) -> bool:
    """Whether keys that could be input names are signatures: only those hold dicts."""
    firsts = [each[0] if isinstance(each, list) and each else each for each in given.values()]
    return all(key in signatures for key in given) and all(isinstance(first, Mapping) for first in firsts)


def _is_array(item: Any) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype")


def _nesting(item: Any) -> int:
    """The rank of an array that is written as plain lists, and otherwise 0."""
    depth = 0
    while isinstance(item, list) and item:
        item, depth = item[0], depth + 1
    return depth if isinstance(item, int | float | str | bytes) else 0


def _feeds(given: Any, inputs: Mapping[str, Spec]) -> Iterable[Any]:
    if callable(given):
        return _feeds(given(), inputs)
    is_one_group = isinstance(given, tuple | list) and 1 < len(inputs) == len(given) and all(map(_is_array, given))
    is_one_array = [len(spec.shape or ()) for spec in inputs.values()] == [_nesting(given) or None]
    if isinstance(given, Mapping) or _is_array(given) or is_one_group or is_one_array:
        return [given]
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ConversionError(f"`samples` must be a feed or an iterable of feeds, not a {type(given).__name__}.")
    return given


def _read_array(name: str, given: Any, spec: Spec) -> np.ndarray:
    try:
        # A copy, since a generator may fill one buffer again and again.
        array = np.array(
            given.numpy() if isinstance(given, tf.Tensor) else given, object if spec.dtype == tf.string else None
        )
        _check_kind(array, spec.dtype)
        with np.errstate(all="ignore"):
            typed = array.astype(spec.dtype.as_numpy_dtype, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ConversionError(f"{name!r} must be an array of {spec.dtype.name}: {error}.") from None
    if (spec.dtype.is_integer or spec.dtype.is_bool) and not np.array_equal(array, typed):
        raise ConversionError(f"{name!r} has {array.dtype} values that do not fit its type, {spec.dtype.name}.")
    _check_shape(name, array.shape, spec)
    return typed


def _check_kind(array: np.ndarray, dtype: tf.DType) -> None:
    """numpy would turn None into NaN, parse text and drop imaginary parts."""
    if array.dtype.kind in "OSU":
        wanted = str | bytes if dtype == tf.string else numbers.Number
        for item in array.flat:
            if not isinstance(item, wanted):
                raise TypeError(f"it holds a {type(item).__name__}")
    elif array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"it is {array.dtype}")


def _check_shape(name: str, shape: Sequence[int], spec: Spec) -> None:
    if spec.shape is not None and not tf.TensorShape(spec.shape).is_compatible_with(shape):
        hint = " Is the batch axis missing?" if len(shape) == len(spec.shape) - 1 else ""
        rank = f" (rank {len(spec.shape)})" if len(shape) != len(spec.shape) else ""
        raise ConversionError(f"{name!r} takes the shape {list(spec.shape)}{rank}, not {list(shape)}.{hint}")


def _shape_range(given: Any) -> ShapeRange:
    """From one shape, from its corners in order, or from a dict of them."""
    if isinstance(given, Mapping):
        if "min" not in given or not set(given) <= {"min", "opt", "max"}:
            raise ConversionError(f"a dict takes min, and may take opt and max; got {list(given)}.")
        return ShapeRange(**given)
    given = given.tolist() if isinstance(given, np.ndarray) else given
    is_corners = isinstance(given, tuple | list) and 0 < len(given) <= 3 and np.ndim(given[0]) == 1
    return ShapeRange(*given) if is_corners else ShapeRange(given)


def _read_range(name: str, given: Any, spec: Spec) -> Range:
    try:
        given = given if isinstance(given, Range) else _shape_range(given)
    except ConversionError as error:
        raise ConversionError(f"The shapes for {name!r}: {error}") from None
    if not isinstance(given, ValueRange):
        for corner in (given.min, given.max):
            _check_shape(name, corner, spec)
    elif not spec.dtype.is_integer or not spec.is_static or np.prod(spec.shape or ()) != len(given.min):  # type: ignore[arg-type]
        raise ConversionError(
            f"{name!r} is {spec.dtype.name} of shape {spec.shape}. A ValueRange needs an integer input of a fixed "
            "shape, and one number for each of its elements."
        )
    return given


def made_up(dtype: np.dtype, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Floats in [0, 1), and any bytes. Other integers are 0 or 1, which suits most indices and masks."""
    if dtype.kind in "iub":
        return rng.integers(0, 256 if dtype == np.uint8 else 2, shape, np.uint8).astype(dtype, copy=False)
    return rng.random(shape, np.float32).astype(dtype, copy=False)
