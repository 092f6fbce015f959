"""The versioned description of a converted model's engines. docs/format.md documents it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tftrt_dyn.errors import Fallback
from tftrt_dyn.options import ShapeRange, ValueRange

FORMAT_VERSION = 4
FILE_PREFIX = "tftrt_dyn_"
GUARD_NAME = "valid"
Contents = bytes | memoryview


def input_name(index: int) -> str:
    return f"input{index}"


def output_name(index: int) -> str:
    return f"output{index}"


@dataclass(frozen=True)
class Asset:
    """A file beside the manifest."""

    file: str
    sha256: str

    @staticmethod
    def of(contents: Any, suffix: str) -> Asset:
        return Asset.named(hashlib.sha256(contents).hexdigest(), suffix)

    @staticmethod
    def named(sha256: str, suffix: str) -> Asset:
        # Named by content, so that the assets of several models can be saved into one folder.
        return Asset(f"{FILE_PREFIX}{sha256[:16]}.{suffix}", sha256)

    def path(self, folder: Path) -> Path:
        if Path(self.file).name != self.file or not self.file.startswith(FILE_PREFIX):
            raise Fallback("damaged", f"{self.file!r} is not the name of one of the model's own assets")
        return folder / self.file

    def read(self, folder: Path) -> bytes:
        try:
            contents = self.path(folder).read_bytes()
        except OSError as error:
            raise Fallback("damaged", f"{self.path(folder)} cannot be read: {error.strerror}") from None
        if hashlib.sha256(contents).hexdigest() != self.sha256:
            raise Fallback("damaged", f"{self.path(folder)} does not match its checksum")
        return contents


@dataclass
class Profile:
    """One range for each input's shape, and one for the values of each of `Plan.shape_inputs`."""

    shapes: list[ShapeRange]
    values: list[ValueRange]

    def covers(self, shapes: Sequence[Sequence[int]], values: Sequence[Sequence[int]]) -> bool:
        pairs = zip([*shapes, *values], [*self.shapes, *self.values], strict=True)
        return all(point in allowed for point, allowed in pairs)


@dataclass
class Recipe:
    """With the segment's graph, all that it takes to make the same TensorRT network again."""

    shapes: list[list[int | None]]
    per_example: bool = False  # Whether nodes that mix the batch axis are refused.
    tf32: bool = True
    reduced: dict[str, str] = field(default_factory=dict)  # Node name to "float16" or "bfloat16".
    int8: dict[str, list[float]] = field(default_factory=dict)  # Node name to `Network.int8_steps`.
    int8_halvings: dict[str, list[int]] = field(default_factory=dict)  # Node name to `Network.int8_halvings`.
    # Leaves out rarely entered loops, so that a CUDA graph can hold it. If its guard fails, the next plan answers.
    optimistic: bool = False
    finite: bool = False  # Whether a result that overflowed sends the call to TensorFlow.


@dataclass
class Plan:
    recipe: Recipe
    profiles: list[Profile]
    shape_inputs: list[int]  # Inputs whose values TensorRT reads on the host.
    guarded: bool  # Whether there is an output GUARD_NAME, which is false when TensorFlow must answer.
    has_control_flow: bool = False
    has_sizes_from_data: bool = False
    asset: Asset | None = None
    # Input shapes with a profile of their own. TensorRT compiles those as static, which is faster.
    exact_shapes: list[list[list[int]]] = field(default_factory=list)
    # The same network for `profiles` with rounded-up sizes in its heavy layers, so that new shapes cost no time.
    bucketed: Asset | None = None
    # Whether the plan has the exact profiles before the others. Each new context compiles the plan's first profile.
    exact_first: bool = False

    def read(self, folder: Path) -> tuple[bytes, bytes | None]:
        """The plan and the bucketed one."""
        assert self.asset
        return self.asset.read(folder), self.bucketed.read(folder) if self.bucketed else None

    @property
    def built_profiles(self) -> list[Profile]:
        exact = [Profile(list(map(ShapeRange, shapes)), []) for shapes in self.exact_shapes]
        return exact + self.profiles if self.exact_first else self.profiles + exact

    def built_index(self, profile: int) -> int:
        """The place among `built_profiles` of one of `profiles`, or of a `best_profile`."""
        shift = len(self.exact_shapes) * self.exact_first
        return (profile + shift) % (len(self.profiles) + len(self.exact_shapes))

    def best_profile(self, shapes: Sequence[Sequence[int]], covering: int) -> int:
        listed = list(map(list, shapes))
        return len(self.profiles) + self.exact_shapes.index(listed) if listed in self.exact_shapes else covering


@dataclass
class EngineEntry:
    name: str
    input_dtypes: list[str]
    output_dtypes: list[str]
    plans: list[Plan]
    # The outputs that have one row for each example, if examples are independent and a batch may be split.
    batched_outputs: list[bool] | None = None
    backend: str = ""
    backend_version: str = ""
    target: str = ""
    sample_shapes: list[list[list[int]]] = field(default_factory=list)
    segment: Asset | None = None
    weights: Asset | None = None
    build_at_runtime: bool = False
    max_runtime_plans: int = 4
    tolerance: float = 0.005  # What a plan that is built at run time must meet.

    @staticmethod
    def from_json(data: dict[str, Any]) -> EngineEntry:
        def asset(item: Any) -> Asset | None:
            return item and Asset(**item)

        def profile(item: Any) -> Profile:
            return Profile([ShapeRange(**r) for r in item["shapes"]], [ValueRange(**r) for r in item["values"]])

        def plan(item: Any) -> Plan:
            parts: dict[str, Any] = {key: asset(item.get(key)) for key in ("asset", "bucketed")}
            parts["recipe"] = Recipe(**item["recipe"])
            return Plan(**item | parts | {"profiles": [profile(each) for each in item["profiles"]]})

        parsed: dict[str, Any] = {key: asset(data[key]) for key in ("segment", "weights")}
        parsed["plans"] = [plan(item) for item in data["plans"]]
        return EngineEntry(**data | parsed)

    @property
    def shape_inputs(self) -> list[int]:
        return sorted({index for plan in self.plans for index in plan.shape_inputs})

    @property
    def checksum(self) -> str:
        return _checksum(asdict(self))


def _checksum(entry: Any) -> str:
    return hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()


def serialise(entries: Sequence[EngineEntry]) -> bytes:
    engines = {entry.name: asdict(entry) for entry in entries}
    return json.dumps({"format_version": FORMAT_VERSION, "engines": engines}).encode()


def read_entry(path: Path, name: str, checksum: str) -> EngineEntry:
    """The entry that an engine op was written with. `checksum` comes from the op, in saved_model.pb."""
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise Fallback(
                "newer_format",
                f"{path} has format version {manifest['format_version']}, and this tftrt_dyn reads up to "
                f"{FORMAT_VERSION}. Upgrade tftrt_dyn",
            )
        entry = manifest["engines"][name]
        if _checksum(entry) != checksum:
            raise Fallback("damaged", f"{path} does not match the checksum in saved_model.pb")
        return EngineEntry.from_json(entry)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Fallback("damaged", f"{path} cannot be read: {error!r}") from None
