"""Run a plan's network through the reference, in the place of the GPU."""

from __future__ import annotations

import numpy as np

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.manifest import GUARD_NAME, EngineEntry, input_name, output_name
from tftrt_dyn.errors import Fallback, GuardFailed
from tftrt_dyn.runtime import memory
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.testing.reference import Reference


class ReferenceExecutor:
    def __init__(self, entry: EngineEntry, assembly: Assembly) -> None:
        self._entry, self.reference = entry, Reference(assembly.net)

    def execute(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        dtypes = self._entry.input_dtypes
        inputs = {
            input_name(index): memory.read_input(call, index, np.dtype(dtype)) for index, dtype in enumerate(dtypes)
        }
        try:
            outputs = self.reference.run(inputs)
        except ValueError as error:
            raise Fallback("invalid_shapes", f"the network rejects its inputs: {error}") from error
        if not outputs.get(GUARD_NAME, True):
            raise GuardFailed
        for index in range(len(self._entry.output_dtypes)):
            memory.write_output(call, index, outputs[output_name(index)])
