"""A stand-in for the CUDA driver and a loaded plan, so that lanes run with no GPU.

Work runs only when its stream is waited for, so a missing wait gives a wrong answer. The plan doubles its input, and
its guard fails if that holds a negative number.
"""

import collections
import ctypes
import itertools
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from tftrt_dyn import ShapeRange
from tftrt_dyn.engine.manifest import GUARD_NAME, EngineEntry, Plan, Profile, Recipe
from tftrt_dyn.runtime import cuda, gpu, pinned_arrays
from tftrt_dyn.runtime.call import call_on_arrays, host_array

FLOAT = np.dtype(np.float32)
PLAN = Plan(Recipe([[None, None]]), [Profile([ShapeRange((1, 1), (1, 1), (64, 1 << 20))], [])], [], guarded=True)
ENTRY = EngineEntry("engine", ["float32"], ["float32"], [PLAN], batched_outputs=[True])


class Driver:
    def __init__(self):
        self.blocks, self.launches = {}, 0
        self._queues, self._graphs, self._numbers = collections.defaultdict(collections.deque), {}, itertools.count(1)

    def enqueue(self, stream, work):
        self._queues[int(stream)].append(work)

    def cuStreamCreate(self, flags):
        return 0, next(self._numbers)

    def cuStreamSynchronize(self, stream):
        queue = self._queues[int(stream)]
        while queue:
            queue.popleft()()
        return (0,)

    def cuStreamEndCapture(self, stream):
        self._graphs[graph := next(self._numbers)] = self._queues.pop(stream)
        return 0, graph

    def cuGraphInstantiate(self, graph, flags):
        return 0, graph

    def cuGraphLaunch(self, graph, stream):
        self.launches += 1
        self._queues[int(stream)].extend(self._graphs[graph])
        return (0,)

    def cuMemAlloc(self, size, flags=0):
        block = np.full(size + cuda.ALIGNMENT, 0xFF, np.uint8)
        self.blocks[address := block.ctypes.data + -block.ctypes.data % cuda.ALIGNMENT] = block
        return 0, address

    def cuMemFree(self, address):
        del self.blocks[address]

    def cuMemcpyAsync(self, to, source, size, stream):
        self.enqueue(stream, lambda: ctypes.memmove(to, source, size))
        return (0,)

    def succeed(self, *_):
        return (0,)

    cuMemHostAlloc, cuMemFreeHost = cuMemAlloc, cuMemFree
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyAsync
    cuStreamBeginCapture = cuStreamDestroy = cuGraphDestroy = cuGraphUpload = cuGraphExecDestroy = succeed
    cuCtxPushCurrent_v2 = cuCtxPopCurrent_v2 = succeed


class _Context:
    def __init__(self, fake_driver):
        self._driver, self._addresses = fake_driver, {}
        self.set_tensor_address = self._addresses.__setitem__
        self.infer_shapes = self.set_device_memory = lambda *_: None

    def set_input_shape(self, name, shape):
        self._shape = shape
        return True

    def get_tensor_shape(self, name):
        return () if name == GUARD_NAME else self._shape

    def update_device_memory_size_for_shapes(self):
        return 1

    def execute_async_v3(self, stream):
        x, y = (host_array(self._addresses[name], FLOAT, self._shape) for name in ("input0", "output0"))
        valid = ctypes.c_bool.from_address(self._addresses[GUARD_NAME])

        def run():
            y[...], valid.value = x * 2, not (x < 0).any()

        self._driver.enqueue(stream, run)
        return True


def install(monkeypatch):
    """Returns the driver. Executors that are made from now on use it."""
    fake = Driver()
    for name in dir(fake):
        if name.startswith("cu"):
            monkeypatch.setattr(driver, name, getattr(fake, name), raising=False)
    for name, empty in {"_blocks": [], "_free": collections.defaultdict(list), "_ordered": set()}.items():
        monkeypatch.setattr(pinned_arrays, name, empty)
    monkeypatch.setattr(cuda, "quick_driver", lambda: fake)
    monkeypatch.setattr(cuda, "primary_context", lambda device: 1)

    def loaded_plan(entry, plan, contents, device):
        return SimpleNamespace(
            entry=entry,
            plan=plan,
            device=device,
            outputs=[("output0", "float32"), (GUARD_NAME, "bool")],
            backend=SimpleNamespace(is_capturable=lambda *_: True),
            caches=SimpleNamespace(note=lambda *_: None),
            create_context=lambda *_: (_Context(fake), None, SimpleNamespace(is_worn=False, cache=None)),
            compile=lambda profile: None,
            close=lambda: None,
        )

    monkeypatch.setattr(gpu, "LoadedPlan", loaded_plan)
    return fake


def executor(records="at once"):
    return gpu.GpuExecutor(ENTRY, PLAN, b"", 0, records)


def run(executor, x):
    call, outputs = call_on_arrays([x], [FLOAT], [FLOAT], gpu=0)
    executor.execute(call, 0, ())
    return outputs[0]
