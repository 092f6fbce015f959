"""The runtime's switches, and the hooks through which the Python side lends it what needs TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrt_dyn.engine.manifest import EngineEntry, Plan
from tftrt_dyn.runtime.router import Executor

# Makes the executor of an entry's plan, given the assets' folder.
Reference = Callable[[EngineEntry, int, Path], Executor]


class Order(NamedTuple):
    """A plan to build for a loaded engine."""

    entry: EngineEntry
    folder: Path
    wanted: Plan  # Its recipe, profiles and shape inputs count.
    inputs: Sequence[np.ndarray]  # Of a real call that it covers, to check it on.
    device: int
    as_reference: bool


@dataclass
class Settings:
    strict: bool | None = None
    reference: Reference | None = None  # Set by `testing.reference_executor`.
    # Gives the checked plan, after its optimistic twin if it has one, each with a function that loads it.
    # It raises `Fallback` if a later try may succeed. A C++ host has none.
    build: Callable[[Order], list[tuple[Plan, Callable[[], Executor]]]] | None = None
    # CUDA's numbers for the GPUs that TensorFlow may use. A C++ host's sessions put the whole model on theirs.
    tensorflow_gpus: Callable[[], list[int]] = list

    @property
    def device_for_host_tensors(self) -> int:
        return next(iter(self.tensorflow_gpus()), 0)

    @property
    def is_strict(self) -> bool:
        if self.strict is not None:
            return self.strict
        return _switch("TFTRT_DYN_STRICT", False) or not _switch("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION", True)


def _switch(name: str, default: bool) -> bool:
    text = os.environ.get(name, "").strip().lower()
    return text not in ("0", "false", "no", "off") if default else text in ("1", "true", "yes", "on")


settings = Settings()
