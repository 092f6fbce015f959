"""A network and its profiles to a plan."""

from __future__ import annotations

from collections.abc import Sequence

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.manifest import Profile, input_name
from tftrt_dyn.errors import BuildError


def build_plan(assembly: Assembly, profiles: Sequence[Profile]) -> bytes:
    backend = assembly.net.backend
    backend.take_error()
    config = backend.create_builder_config(assembly.recipe.tf32)
    shape_inputs = assembly.shape_inputs
    try:
        for profile in profiles:
            ranges = backend.builder.create_optimization_profile()
            for index, allowed in enumerate(profile.shapes):
                if None in assembly.recipe.shapes[index]:
                    ranges.set_shape(input_name(index), allowed.min, allowed.opt, allowed.max)
            for index, values in zip(shape_inputs, profile.values, strict=True):
                ranges.set_shape_input(input_name(index), values.min, values.opt, values.max)
            config.add_optimization_profile(ranges)
        plan = backend.builder.build_serialized_network(assembly.definition, config)
    except (RuntimeError, TypeError) as error:  # The bindings' own checks of a profile.
        raise BuildError(str(error).partition("\n")[0]) from None
    if plan is None:
        raise BuildError(backend.take_error())
    return bytes(memoryview(plan))
