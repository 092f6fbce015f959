"""A plan, deserialised on one GPU."""

from __future__ import annotations

import functools
import re
import time
from typing import Any

from tftrt_dyn.engine import backend
from tftrt_dyn.engine.manifest import GUARD_NAME, Contents, EngineEntry, Plan, input_name, output_name
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import capture_gate, cuda, locks
from tftrt_dyn.runtime.kernel_caches import KernelCaches, Kernels, give_up


class LoadedPlan:
    """Make and use it only while its device is current."""

    def __init__(self, entry: EngineEntry, plan: Plan, contents: Contents, device: int) -> None:
        self.entry, self.plan, self.device = entry, plan, device
        library = self.backend = backend.get(entry.backend)
        here = library.name, library.version, library.target(device)
        if (built := (entry.backend, entry.backend_version, entry.target)) != here:
            raise Fallback(
                "stale",
                "its plan was built by {} {} (GPU: {}), and this is {} {} (GPU: {}). Convert the model again".format(
                    *built, *here
                ),
            )
        self._runtime = library.trt.Runtime(library.logger)
        self._runtime.engine_host_code_allowed = False
        library.take_error()
        with capture_gate.loading():
            self.engine = self._runtime.deserialize_cuda_engine(contents)
        if self.engine is None:
            raise self._failure()
        self.outputs = [(output_name(index), dtype) for index, dtype in enumerate(entry.output_dtypes)]
        self.outputs += [(GUARD_NAME, "bool")] * plan.guarded
        key = f"{plan.asset} {here} {cuda.compute_capability(device)} {cuda.driver.cuDriverGetVersion()}"
        self.caches = KernelCaches(key, device, functools.partial(library.create_kernel_cache, self.engine))
        self._for_graphs: dict[int, Kernels] = {}
        self._creating = locks.new()

    def reads_on_host(self, index: int) -> bool:
        return self.engine.get_tensor_location(input_name(index)).name == "HOST"

    def create_context(self, profile: int, stream: int, for_graph: bool) -> tuple[Any, Any, Kernels]:
        """A context, and its config and kernels, which must outlive it.

        Those for CUDA graphs share their profile's kernels, so only one thread at a time may make or run them.
        """
        calls, graphs = f"calls of {profile}", f"graphs of {profile}"
        if not for_graph:
            with self._creating:  # The next one then starts from the kernels of this one.
                return self._context_with(self.caches.take(calls, graphs), profile, stream, specialise=False)
        if profile not in self._for_graphs or self._for_graphs[profile].is_worn:
            self._for_graphs[profile] = self.caches.take(graphs, calls)
        # TensorRT-RTX gives wrong numbers if it specialises kernels for a second shape in one cache.
        has_one_shape = profile >= len(self.plan.profiles)
        return self._context_with(self._for_graphs[profile], profile, stream, specialise=has_one_shape)

    def compile(self, profile: int) -> None:
        """Compile the kernels that take any shape, unless they are saved."""
        if not self.caches.has(f"calls of {profile}"):
            give_up(self.create_context(profile, 0, for_graph=False)[-1])

    def close(self) -> None:
        """Its contexts must be gone."""
        while self._for_graphs:
            give_up(self._for_graphs.popitem()[1])

    def _context_with(self, kernels: Kernels, profile: int, stream: int, specialise: bool) -> tuple[Any, Any, Kernels]:
        with capture_gate.loading():
            started, index = time.monotonic(), self.plan.built_index(profile)
            context, config = self.backend.create_context(self.engine, kernels.cache, specialise)
            if context is None:
                raise self._failure()
            self.caches.note_start(kernels)
            if index and not context.set_optimization_profile_async(index, stream):
                raise self._failure()
            self.caches.note(kernels, time.monotonic() - started, profile)
        return context, config, kernels

    def _failure(self) -> Fallback:
        error = self.backend.take_error()
        if re.search("out ?of ?memory|alloc", error, re.IGNORECASE):
            return Fallback("out_of_memory", f"the GPU has no room for it: {error}")
        return Fallback("load_failed", self.backend.explain_refusal(error, self.device))
