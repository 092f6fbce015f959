"""A network and its profiles to a plan."""

from __future__ import annotations

from collections.abc import Sequence

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.manifest import Profile
from tftrt_dyn.errors import BuildError, ConversionError


def build_plan(assembly: Assembly, profiles: Sequence[Profile]) -> bytes:
    backend = assembly.net.backend
    backend.take_error()
    config = backend.create_builder_config(assembly.recipe.tf32)
    shape_inputs = assembly.shape_inputs
    names = [assembly.definition.get_input(index).name for index in range(assembly.definition.num_inputs)]
    try:
        for profile in profiles:
            ranges = backend.builder.create_optimization_profile()
            for index, allowed in enumerate(profile.shapes):
                if None in assembly.recipe.shapes[index]:
                    ranges.set_shape(names[index], allowed.min, allowed.opt, allowed.max)
            for index, values in zip(shape_inputs, profile.values, strict=True):
                ranges.set_shape_input(names[index], values.min, values.opt, values.max)
            config.add_optimization_profile(ranges)
        plan = backend.builder.build_serialized_network(assembly.definition, config)
    except (RuntimeError, TypeError) as error:  # The bindings' own checks of a profile.
        raise BuildError(str(error).partition("\n")[0]) from None
    if plan is None:
        reason = backend.take_error()
        if backend.refuses_to_build(reason):
            raise ConversionError(backend.explain_refusal(reason))
        raise BuildError(reason)
    return bytes(memoryview(plan))
