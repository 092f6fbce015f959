"""The form of a call's arguments: their nesting, types and devices. Calls of one form reach the engine alike."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import EagerTensor


class NotTensors(Exception):
    """An argument is of a kind that only TensorFlow knows how to pass."""


def form_of(value: Any, leaves: list[Any]) -> Hashable:
    """Also appends the tensors and arrays in `value` to `leaves`."""
    kind = type(value)
    if kind is EagerTensor:
        leaves.append(value)
        return value._datatype_enum(), value.backing_device
    if kind is np.ndarray:
        leaves.append(value)
        return value.dtype
    if kind is dict:
        return dict, *value, *[form_of(each, leaves) for each in value.values()]
    if kind is tuple or kind is list:
        return kind, *[form_of(each, leaves) for each in value]
    raise NotTensors


def input_order(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int] | None:
    """The leaf that each input of a concrete function gets, or None if TensorFlow would cast or refuse one.

    TensorFlow itself binds the arguments, for a copy of the function that gives them back instead of running.
    """
    probe, leaves = copy.copy(function), list[Any]()
    probe._call_flat = lambda inputs, captured_inputs: inputs
    try:
        distinct = tf.nest.map_structure(tf.identity, (args, kwargs))
        bound = probe._call_impl(*distinct)
    except (TypeError, ValueError):
        return None
    form_of(distinct, leaves)
    places = {id(leaf): index for index, leaf in enumerate(leaves)}
    fits = all(id(got) in places and got.dtype == want.dtype for got, want in zip(bound, function.inputs, strict=False))
    return [places[id(tensor)] for tensor in bound] if fits and len(bound) == len(leaves) else None
