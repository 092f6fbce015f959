"""A plan, deserialised on one GPU."""

from __future__ import annotations

import re
import threading
from typing import Any

from tftrt_dyn.engine import backend
from tftrt_dyn.engine.manifest import GUARD_NAME, Contents, EngineEntry, Plan, input_name, output_name
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import capture_gate, cuda, disk_cache

_MOST_KERNEL_BYTES = 16 << 20  # Each general context gets a copy.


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
        self._cache_key = f"{plan.asset} {here} {cuda.compute_capability(device)} {cuda.driver.cuDriverGetVersion()}"
        self._general_kernels: dict[int, bytes] = {}  # By profile.
        self._specialised_kernels: Any = None
        self._saved_size = 0
        self._creating = threading.Lock()

    def reads_on_host(self, index: int) -> bool:
        return self.engine.get_tensor_location(input_name(index)).name == "HOST"

    def create_context(self, profile: int, stream: int, specialise: bool) -> tuple[Any, Any, Any]:
        """A context, and its config and kernels, which must outlive it.

        TensorRT-RTX crashes if a context runs while another compiles into its cache. So only one thread at a time may
        make or run those that specialise, and the others get copies.
        """
        if not specialise:
            with self._creating:
                kernels = self.backend.create_kernel_cache(self.engine, self._general(profile))
                return self._context_with(kernels, profile, stream, specialise)
        if self._specialised_kernels is None:
            saved = disk_cache.read(self._cache_key + " specialised")
            self._saved_size = len(saved)
            self._specialised_kernels = self.backend.create_kernel_cache(self.engine, saved or self._general(0))
        return self._context_with(self._specialised_kernels, profile, stream, specialise)

    def keep_kernels(self, profile: int, kernels: Any) -> None:
        """Start later general contexts, in this process and others, from these kernels if they are more."""
        contents = b"" if kernels is None else bytes(memoryview(kernels.serialize()))
        known = len(self._general(profile))
        if len(contents) > known and (not known or len(contents) <= _MOST_KERNEL_BYTES):
            self._general_kernels[profile] = contents
            disk_cache.write(f"{self._cache_key} {profile}", contents)

    def _general(self, profile: int) -> bytes:
        if profile not in self._general_kernels:
            self._general_kernels.setdefault(profile, disk_cache.read(f"{self._cache_key} {profile}"))
        return self._general_kernels[profile]

    def _context_with(self, kernels: Any, profile: int, stream: int, specialise: bool) -> tuple[Any, Any, Any]:
        with capture_gate.loading():
            context, config = self.backend.create_context(self.engine, kernels, specialise)
            if context is None or (profile and not context.set_optimization_profile_async(profile, stream)):
                raise self._failure()
        if profile < len(self.plan.profiles) and not self._general(profile):
            self.keep_kernels(profile, kernels)
        return context, config, kernels

    def save_specialised_kernels(self) -> None:
        if self._specialised_kernels is not None:
            contents = memoryview(self._specialised_kernels.serialize())
            if contents.nbytes != self._saved_size:
                self._saved_size = contents.nbytes
                disk_cache.write(self._cache_key + " specialised", contents)

    def _failure(self) -> Fallback:
        error = self.backend.take_error()
        if re.search("out ?of ?memory|alloc", error, re.IGNORECASE):
            return Fallback("out_of_memory", f"the GPU has no room for it: {error}")
        return Fallback("load_failed", self.backend.explain_refusal(error, self.device))
