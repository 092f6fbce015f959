"""A network and its profiles to a plan."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Sequence
from typing import Any

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.backend import Backend
from tftrt_dyn.engine.manifest import Contents, Profile
from tftrt_dyn.errors import BuildError, ConversionError

_LARGEST_IN_MEMORY = 16 << 20  # A mapped plan holds a file descriptor, and a model may have hundreds.


def build_plan(assembly: Assembly, profiles: Sequence[Profile]) -> Contents:
    backend = assembly.net.backend
    backend.take_error()
    config = backend.create_builder_config(assembly.recipe.tf32)
    shape_inputs = assembly.shape_inputs
    names = [tensor.name for tensor in assembly.net.input_tensors]
    try:
        for profile in profiles:
            ranges = backend.builder.create_optimization_profile()
            for index, allowed in enumerate(profile.shapes):
                if None in assembly.recipe.shapes[index]:
                    ranges.set_shape(names[index], allowed.min, allowed.opt, allowed.max)
            for index, values in zip(shape_inputs, profile.values, strict=True):
                ranges.set_shape_input(names[index], values.min, values.opt, values.max)
            config.add_optimization_profile(ranges)
        plan = _through_file(backend, assembly.definition, config)
    except (RuntimeError, TypeError) as error:  # The bindings' own checks of a profile.
        raise BuildError(str(error).partition("\n")[0]) from None
    if plan is None:
        reason = backend.take_error()
        if backend.refuses_to_build(reason):
            raise ConversionError(backend.explain_refusal(reason))
        raise BuildError(reason)
    return plan


def _through_file(backend: Backend, definition: Any, config: Any) -> Contents | None:
    """A plan is as large as the weights, of which TensorRT holds a copy of its own while it builds."""
    with tempfile.TemporaryFile() as file:

        class Writer(backend.trt.IStreamWriter):  # type: ignore[name-defined]
            def write(self, data: bytes) -> int:
                try:
                    return file.write(data)
                except OSError as error:  # It must not pass through TensorRT.
                    failures.append(error)
                    return -1

        failures: list[OSError] = []
        built = backend.builder.build_serialized_network_to_stream(definition, config, Writer())
        if failures:
            raise failures[0]
        if not built:
            return None
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return memoryview(mapped) if len(mapped) > _LARGEST_IN_MEMORY else mapped[:]
