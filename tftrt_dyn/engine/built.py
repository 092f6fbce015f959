"""A segment, built: its manifest entry, its networks and its plans."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tftrt_dyn.engine import backend
from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.build import build_plan
from tftrt_dyn.engine.manifest import Asset, Contents, EngineEntry, Plan, Recipe
from tftrt_dyn.engine.partition import Variant
from tftrt_dyn.engine.profiles import derive_profile
from tftrt_dyn.errors import BuildError, NodeRefused
from tftrt_dyn.graph.segment import Segment
from tftrt_dyn.network import dims
from tftrt_dyn.network.lowering import numpy_dtype
from tftrt_dyn.runtime.call import call_on_arrays
from tftrt_dyn.runtime.gpu import GpuExecutor, Records
from tftrt_dyn.runtime.router import Executor, Router
from tftrt_dyn.runtime.settings import settings
from tftrt_dyn.testing.executor import ReferenceExecutor

Arrays = Sequence[np.ndarray]
_MOST_SAMPLE_SHAPES = 8
_MOST_BUCKETED_BYTES = 1 << 30  # A bucketed plan has its own copy of the weights, on disk and on the GPU.


def _assemblies(segment: Segment, recipe: Recipe) -> list[Assembly]:
    """The network, after its optimistic twin if that would be free of loops."""
    whole = Assembly(segment.graph, recipe)
    if whole.net.has_rare_loop:
        twin = Assembly(segment.graph, replace(recipe, optimistic=True))
        if not twin.has_control_flow and twin.shape_inputs == whole.shape_inputs:
            return [twin, whole]
    return [whole]


class BuiltEngine:
    def __init__(self, segment: Segment, variants: Sequence[Variant], seen: Sequence[Arrays] = ()) -> None:
        """`seen` holds inputs that the segment got when the model ran on the samples."""
        self.segment, self.variants = segment, variants
        self.error: float | None = None
        self.verified_on: str | None = None
        self.notes: list[str] = []
        pairs = [(variant, each) for variant in variants for each in _assemblies(segment, variant.recipe)]
        self.assemblies = [assembly for _, assembly in pairs]
        self.plans: list[Contents] = []
        self.bucketed: dict[int, tuple[Assembly, Contents]] = {}  # By the index of the plan.
        plans = []
        for variant, assembly in pairs:
            held = assembly.shape_inputs
            profiles = [
                derive_profile(segment.inputs, variant.recipe.shapes, held, each, seen) for each in variant.corners
            ]
            traits = bool(assembly.net.guards), assembly.has_control_flow, assembly.has_sizes_from_data
            plans.append(Plan(assembly.recipe, profiles, held, *traits))
        shapes = dict.fromkeys(tuple(array.shape for array in inputs) for inputs in seen)
        self.entry = EngineEntry(
            name="",
            input_dtypes=[numpy_dtype(spec).name for spec in segment.graph.input_specs],
            output_dtypes=[numpy_dtype(segment.graph.spec(ref)).name for ref in segment.graph.outputs],
            plans=plans,
            batched_outputs=self._batched_outputs(variants[0].recipe),
            sample_shapes=[list(map(list, each)) for each in shapes][:_MOST_SAMPLE_SHAPES],
        )

    def build(self) -> None:
        """Raises `BuildError` if TensorRT does not build a plan."""
        if len(self.plans) == len(self.assemblies):
            return
        library = backend.get()
        self.entry.backend, self.entry.backend_version, self.entry.target = (
            library.name,
            library.version,
            library.target(),
        )
        for plan, assembly in zip(self.entry.plans, self.assemblies, strict=True):
            self.plans.append(build_plan(assembly, plan.built_profiles))
            plan.asset = Asset.of(self.plans[-1], "plan")

    def unbuilt(self) -> BuiltEngine:
        """A copy that shares the networks, and whose entry can be changed before it is built."""
        other = copy.copy(self)
        other.entry, other.plans = copy.deepcopy(self.entry), []
        return other

    @property
    def can_be_bucketed(self) -> bool:
        has_use = backend.get().prepares_each_shape and any(each.net.could_be_bucketed for each in self.assemblies)
        return has_use and max(map(len, self.plans)) <= _MOST_BUCKETED_BYTES

    def with_buckets(self) -> BuiltEngine:
        """A built copy, which answers through bucketed plans until it records a shape."""
        self.build()
        other = self.unbuilt()
        other.plans, other.bucketed = self.plans, {}
        for index, (plan, assembly) in enumerate(zip(other.entry.plans, self.assemblies, strict=True)):
            if assembly.net.could_be_bucketed:
                rounded = Assembly(self.segment.graph, plan.recipe, bucketed=True)
                if (rounded.shape_inputs, bool(rounded.net.guards)) != (plan.shape_inputs, plan.guarded):
                    raise BuildError("it would have other inputs or outputs")
                other.bucketed[index] = rounded, build_plan(rounded, plan.profiles)
                plan.bucketed = Asset.of(other.bucketed[index][1], "bucketed")
        return other

    def gpu_executors(self, records: Records = "never") -> list[Executor]:
        bucketed = {index: contents for index, (_, contents) in self.bucketed.items()}
        pairs = enumerate(zip(self.entry.plans, self.plans, strict=True))
        device = settings.device_for_host_tensors
        return [GpuExecutor(self.entry, *built, device, records, bucketed.get(at)) for at, built in pairs]

    def reference_executors(self) -> list[Executor]:
        chosen = dict(enumerate(self.assemblies)) | {index: each for index, (each, _) in self.bucketed.items()}
        return [ReferenceExecutor(self.entry, assembly) for assembly in chosen.values()]

    def run(self, executors: Sequence[Executor], inputs: Arrays) -> list[np.ndarray]:
        """Answer one call, as a loaded model would, with one executor for each plan."""
        call, outputs = call_on_arrays(inputs, self.entry.input_dtypes, self.entry.output_dtypes)
        Router(self.entry, executors.__getitem__).run(call)
        return outputs

    def _batched_outputs(self, recipe: Recipe) -> list[bool] | None:
        try:
            trial = Assembly(
                self.segment.graph, replace(recipe, per_example=True, reduced={}, int8={}, finite=False), fused=False
            )
        except NodeRefused:
            return None
        return [any(map(dims.uses_batch, value.shape)) for value in trial.outputs]
