"""Shapes as trtexec takes them: `image:1x64x64x3,mask:1x64`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from absl import app, flags

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.ir import Spec
from tftrt_dyn.options import Range, ShapeRange, ValueRange
from tftrt_dyn.samples import Signatures

Numbers = tuple[int, ...]
_SIZES = re.compile(r"scalar|-?\d{1,18}(\s*[x×]\s*-?\d{1,18})*", re.IGNORECASE)


def read_shapes(values: flags.FlagValues, signatures: Signatures) -> list[dict[str, Range]]:
    """One dict for each profile. The n-th mention of an input in a flag belongs to the n-th profile."""
    inputs = {name: spec for each in signatures.values() for name, spec in each.items()}
    if values.shapes and values.opt_shapes:
        raise app.UsageError("--shapes and --opt_shapes mean the same. Give one of them.")
    texts = values.min_shapes, values.shapes or values.opt_shapes, values.max_shapes
    corners = [_parse(each, list(inputs)) for each in texts]
    profiles: dict[int, dict[str, Range]] = {}
    for name, spec in inputs.items():
        mentions = [corner.get(name, []) for corner in corners]
        if len({len(each) for each in mentions if each}) > 1:
            raise app.UsageError(f"Each shape flag that names {name!r} must name it once for each profile.")
        for index, given in enumerate(itertools.zip_longest(*mentions)):
            profiles.setdefault(index, {})[name] = _range(name, spec, *given)
    # An input that is named once has that range in every profile.
    return [profiles[0] | profile for profile in profiles.values()]


def _parse(texts: Sequence[str], names: Sequence[str]) -> dict[str, list[Numbers]]:
    found: dict[str, list[Numbers]] = {}
    for item in filter(str.strip, ",".join(texts).split(",")):
        name, _, sizes = (part.strip() for part in item.rpartition(":"))
        if not _SIZES.fullmatch(sizes):
            raise app.UsageError(f"Cannot read the shape {item!r}. Write it as name:1x64x64x3, or as name:scalar.")
        name = name.strip("'\"") or (names[0] if len(names) == 1 else "")
        if name not in names:
            raise ConversionError(f"The shape {item!r} must name one of the inputs, which are {list(names)}.")
        found.setdefault(name, []).append(tuple(map(int, re.findall(r"-?\d+", sizes))))
    return found


def _range(name: str, spec: Spec, low: Numbers | None, best: Numbers | None, high: Numbers | None) -> Range:
    """As in trtexec, the numbers for an integer input that is a size are its values."""
    given = [corner for corner in (low, best, high) if corner is not None]
    is_sizes = spec.dtype.is_integer and spec.is_static and any(corner != spec.shape for corner in given)
    kind = ValueRange if is_sizes and len(given[0]) == math.prod(spec.shape or ()) else ShapeRange  # type: ignore[arg-type]
    try:
        return kind(given[0], best, high)
    except ConversionError as error:
        raise ConversionError(f"The shapes for {name!r}: {error}") from None


def written(shapes: Mapping[str, Sequence[int | None]]) -> str:
    """The reverse of parsing, with 1 for an unknown size."""
    return ",".join(
        f"{name}:{'x'.join(str(1 if size is None else size) for size in shape) or 'scalar'}"
        for name, shape in shapes.items()
    )
