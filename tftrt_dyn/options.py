"""What a conversion can be asked for, checked before any work starts."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from tftrt_dyn.errors import ConversionError

MODES = ("dynamic_shape", "explicit_batch", "implicit_batch")
# The largest error accepted by default, as a share of each output's largest magnitude.
TOLERANCES = {"fp32": 0.005, "fp16": 0.02, "bf16": 0.08, "int8": 0.15}
LARGEST_DIM = 2**31 - 1


@dataclass(frozen=True, init=False)
class Range:
    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]
    lowest: ClassVar[int] = -(2**63)
    highest: ClassVar[int] = 2**63 - 1

    def __init__(self, min: Any, opt: Any = None, max: Any = None) -> None:
        """`opt`, what TensorRT tunes for, defaults to `max`; `max` defaults to `opt`, then to `min`."""
        max = next(corner for corner in (max, opt, min, ()) if corner is not None)
        for name, corner in {"min": min, "opt": max if opt is None else opt, "max": max}.items():
            try:
                object.__setattr__(self, name, tuple(map(operator.index, np.ravel(np.array(corner, object)))))
            except TypeError:
                raise ConversionError(
                    f"{type(self).__name__}: {name} must hold whole numbers, not {corner!r}."
                ) from None
        if not len(self.min) == len(self.opt) == len(self.max):
            raise ConversionError(f"{self!r}: min, opt and max must have the same length.")
        for axis, (low, best, high) in enumerate(zip(self.min, self.opt, self.max, strict=True)):
            if not low <= best <= high:
                raise ConversionError(f"{self!r}: position {axis} needs min <= opt <= max.")
            if low < self.lowest or high > self.highest:
                raise ConversionError(f"{self!r}: position {axis} must be from {self.lowest} to {self.highest}.")

    def __contains__(self, point: Sequence[int]) -> bool:
        return len(point) == len(self.min) and all(
            low <= item <= high for low, item, high in zip(self.min, point, self.max, strict=True)
        )

    def __str__(self) -> str:
        return "[" + ", ".join(str(a) if a == b else f"{a}..{b}" for a, b in zip(self.min, self.max, strict=True)) + "]"


class ShapeRange(Range):
    """The shapes that an input may have."""

    lowest, highest = 0, LARGEST_DIM


class ValueRange(Range):
    """The values that a small integer input may hold, where the model uses it as a size or a position."""


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    mode: str = "dynamic_shape"
    min_segment_size: int = 3
    max_batch_size: int | None = None
    tolerance: float | None = None
    verify: bool = True
    progress: bool = True
    build_at_runtime: bool = False
    max_runtime_plans: int = 4

    @staticmethod
    def named(given: Mapping[str, Any]) -> Options:
        known = ["samples", "shapes", "signatures", *(each.name for each in fields(Options))]
        if unknown := [name for name in given if name not in known]:
            raise ConversionError(f"There is no option {unknown[0]!r}. The options are {', '.join(known)}.")
        return Options(**given)

    def __post_init__(self) -> None:
        for name, allowed in {"precision": tuple(TOLERANCES), "mode": MODES}.items():
            choice = str(getattr(self, name)).strip().lower().replace("-", "_")
            if choice not in allowed:
                raise ConversionError(f"{name} must be one of {', '.join(allowed)}; got {getattr(self, name)!r}.")
            object.__setattr__(self, name, choice)
        for name in ("min_segment_size", "max_batch_size", "max_runtime_plans"):
            number = getattr(self, name)
            is_count = isinstance(number, int | np.integer) and 1 <= number <= LARGEST_DIM
            if not is_count and (name, number) != ("max_batch_size", None):
                raise ConversionError(f"{name} must be a whole number from 1 to {LARGEST_DIM}; got {number!r}.")
        if self.tolerance is not None and not (isinstance(self.tolerance, int | float) and self.tolerance >= 0):
            raise ConversionError(f"tolerance must be a number, at least 0; got {self.tolerance!r}.")
