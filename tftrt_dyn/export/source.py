"""A model to export, given as a path or as an object in memory."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.saved_model import SavedModel, summary


@contextlib.contextmanager
def opened(model: Any, signatures: Any) -> Iterator[tuple[SavedModel, Any]]:
    """The SavedModel, and the signature keys to convert. For a module, `signatures` may hold functions to save."""
    functions = signatures if callable(signatures) or isinstance(signatures, Mapping) else None
    if isinstance(model, str | os.PathLike):
        if functions is not None:
            raise ConversionError("For a saved model, `signatures` takes the names of its signatures, not functions.")
        yield SavedModel(model), signatures
        return
    if not isinstance(model, tf.__internal__.tracking.Trackable):
        raise ConversionError(
            f"Expected a SavedModel's path, a Keras model or a tf.Module, got a {type(model).__name__}."
        )
    with tempfile.TemporaryDirectory(prefix="tftrt_dyn-") as folder:
        try:
            if isinstance(model, tf.keras.Model) and functions is None:
                model.export(folder, verbose=False)
            else:
                tf.saved_model.save(model, folder, functions)
        except (ValueError, TypeError, AssertionError, OSError, tf.errors.OpError) as error:
            raise ConversionError(f"The model cannot be saved: {summary(error)}") from error
        try:
            saved = SavedModel(folder)
        except ConversionError as error:
            if "has no signatures" not in str(error):
                raise ConversionError(str(error).replace(folder, "The model")) from None
            raise ConversionError(
                "The module has no signature. Give it one tf.function with an input_signature, "
                "or pass `signatures={'serving_default': function}`."
            ) from None
        yield saved, signatures if functions is None else None
