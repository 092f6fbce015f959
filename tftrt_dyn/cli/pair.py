"""A converted model beside its source, as `verify` and `benchmark` load them."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import flags

from tftrt_dyn.cli.feeds import feeds_for
from tftrt_dyn.cli.shapes import written
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.saved_model import SavedModel, locate, summary
from tftrt_dyn.runtime.engine import stats
from tftrt_dyn.samples import Feed


class Pair:
    def __init__(self, source: str, converted: str, values: flags.FlagValues, corners: Sequence[str]) -> None:
        model = SavedModel(source)
        self.source, self.converted = model.path.resolve(), locate(converted).resolve()
        self._tags = list(model.meta_graph.meta_info_def.tags)
        self.feeds = {key: feeds for key, feeds in feeds_for(model, values, corners).items() if feeds}
        self.skipped = [key for key in values.signatures or model.signatures if key not in self.feeds]

    def load(self, path: Path) -> Any:
        try:
            model = tf.saved_model.load(os.fspath(path), self._tags)
        except (tf.errors.OpError, OSError, RuntimeError, ValueError) as error:
            raise ConversionError(f"{path} does not load: {summary(error)}") from error
        if missing := [key for key in self.feeds if key not in model.signatures]:
            raise ConversionError(
                f"{path} lacks the signatures {missing}. Pass the model converted from {self.source}."
            )
        return model

    def engine_use(self) -> tuple[int, dict[str, int]]:
        """The converted model's engine calls, and its fallbacks by reason. Ask while it is loaded."""
        mine = [each for each in stats() if Path(each.model) == self.converted]
        fallbacks: Counter[str] = sum((Counter(each.fallbacks) for each in mine), Counter())
        return sum(each.engine_calls for each in mine), dict(fallbacks)

    def notes(self, engine_calls: int, fallbacks: dict[str, int]) -> list[str]:
        lines = [f"Skipped {key}: no samples or shapes fit it." for key in self.skipped]
        lines += [f"{count} engine call(s) fell back to TensorFlow: {reason}." for reason, count in fallbacks.items()]
        return lines if engine_calls or fallbacks else [*lines, f"No engine ran: is {self.converted} converted?"]


def shapes_of(feed: Feed) -> str:
    return written({name: array.shape for name, array in feed.items()})


@contextlib.contextmanager
def running(path: Path, feed: Feed) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, TypeError) as error:  # TypeError: its signature takes other inputs.
        raise ConversionError(f"{path} fails on {shapes_of(feed)}: {summary(error)}") from error
