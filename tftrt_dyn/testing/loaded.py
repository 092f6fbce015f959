"""Run loaded models' engine ops on the reference executor."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.manifest import EngineEntry
from tftrt_dyn.graph.stored import read_segment
from tftrt_dyn.runtime.settings import settings
from tftrt_dyn.testing.executor import ReferenceExecutor


@contextlib.contextmanager
def reference_executor() -> Iterator[None]:
    """Within this, engine ops in all threads evaluate their TensorRT network on the CPU. They count as engine calls."""
    before, settings.reference = settings.reference, _executor
    try:
        yield
    finally:
        settings.reference = before


def _executor(entry: EngineEntry, index: int, folder: Path) -> ReferenceExecutor:
    plan = entry.plans[index]
    plan.read(folder)  # A damaged plan falls back, as it does on a GPU.
    return ReferenceExecutor(entry, Assembly(read_segment(entry, folder), plan.recipe))
