"""The `tensorrt` back end's names and arguments, and the message for a GPU that a back end refuses.

TFTRT_DYN_TEST_BINDINGS lists folders, with colons between, each made by
`pip install --no-deps --target FOLDER tensorrt-cu13-bindings==VERSION`. That needs no GPU, but a C compiler.
"""

import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf

import tftrt_dyn
from tests import tensorrt_api
from tests.support import save
from tftrt_dyn.engine import backend, manifest
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.context import _allocator_class
from tftrt_dyn.runtime.loaded_plan import LoadedPlan

FOLDERS = list(filter(None, os.environ.get("TFTRT_DYN_TEST_BINDINGS", "").split(os.pathsep)))
# What the bindings link against. Describing them calls none of it, so placeholders stand in for TensorRT's libraries.
LIBRARIES = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
SYMBOLS = (
    *(f"create{what}_INTERNAL" for what in ("InferBuilder", "InferRefitter", "InferRuntime")),
    *(f"create{what}_INTERNAL" for what in ("NvOnnxParser", "NvOnnxParserRefitter")),
    *("getBuilderPluginRegistry", "getNvOnnxParserVersion", "getPluginRegistry", "initLibNvInferPlugins"),
)
# Put together from the strings in tensorrt-rtx 1.7's library.
AT_LOAD = (
    "The engine cannot run on this GPU, which has compute capability 9.0. "
    "TensorRT-RTX does not support this compute capability, so the engine cannot be rebuilt for it."
)
AT_BUILD = "Target GPU SM 90 is not supported by this TensorRT release."


@pytest.fixture(scope="module")
def usage():
    packages = [Path(tftrt_dyn.__file__).parent, Path(tftrt_dyn.__file__).parent / "converters"]
    return tensorrt_api.Usage(path.read_text() for package in packages for path in package.rglob("*.py"))


@pytest.fixture(scope="module")
def known():
    """The API that the other tests run on."""
    api = tensorrt_api.offered(backend.get().trt)
    del api["IStreamWriter"]["write"]  # We implement it, and never call it. It is checked with the other callbacks.
    return api


@pytest.fixture(scope="module")
def placeholders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in SYMBOLS)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "all.so"], input=source, text=True, check=True)
    for name in LIBRARIES:
        for major in (10, 11):
            (folder / f"lib{name}.so.{major}").symlink_to("all.so")
    return folder


@pytest.mark.parametrize("folder", FOLDERS or [pytest.param("", marks=pytest.mark.skip("no TFTRT_DYN_TEST_BINDINGS"))])
def test_tensorrt_has_every_name_and_takes_every_call(folder, usage, known, placeholders):
    environment = os.environ | {"PYTHONPATH": folder, "LD_LIBRARY_PATH": str(placeholders)}
    script = [sys.executable, tensorrt_api.__file__]
    api = json.loads(subprocess.run(script, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    assert tensorrt_api.differences(usage, known, api) == []

    # What the source reaches by `getattr` with a default, or uses with this back end alone.
    network = api["INetworkDefinition"]
    normalization = network.get("add_normalization_v2") or network["add_normalization"]
    assert [*["ITensor"] * 3, "int"] in [each["types"] for each in normalization]
    contexts = api["ICudaEngine"]["create_execution_context"]
    assert ["ExecutionContextAllocationStrategy"] in [each["types"] for each in contexts]
    assert "STRONGLY_TYPED" in api["NetworkDefinitionCreationFlag"]

    # Callbacks are no attributes of their class, so its documentation is what lists them.
    [binary] = [path.read_bytes() for path in Path(folder, "tensorrt_bindings").glob("*.so")]
    callbacks = {name: each for name, each in vars(_allocator_class(backend.get().trt)).items() if name[0] != "_"}
    assert callbacks and b"def write(self, data: bytes) -> int:" in binary
    for name, callback in callbacks.items():
        documented = re.search(rf"def {name}\((.*)\):".encode(), binary)
        assert documented and documented[1].count(b",") + 1 == callback.__code__.co_argcount, name


@pytest.mark.parametrize(
    "name",
    [
        "INetworkDefinition.add_convolution_nd",
        "ILoop.add_recurrence",
        "IResizeLayer.nearest_rounding",
        "UnaryOperation.ERF",
        "DataType.BF16",
        "IOptimizationProfile.set_shape_input",
        "IExecutionContext.execute_async_v3",
        "Runtime.engine_host_code_allowed",
    ],
)
def test_the_check_notices_a_missing_name(name, usage, known):
    owner, member = name.split(".")
    lacking = known | {owner: {key: each for key, each in known[owner].items() if key != member}}
    assert tensorrt_api.differences(usage, known, lacking) == [f"{name} is missing"]


def test_the_check_notices_changed_arguments_and_lost_setters(usage, known):
    changed = copy.deepcopy(known)
    changed["INetworkDefinition"]["add_reduce"][0]["types"].reverse()
    del changed["ISliceLayer"]["mode"][1]
    problems = tensorrt_api.differences(usage, known, changed)
    assert {problem.split()[0] for problem in problems} == {"INetworkDefinition.add_reduce", "ISliceLayer.mode"}


@pytest.fixture
def refused_gpu(monkeypatch):
    """Gives a stand-in for a TensorRT call, which logs an error and returns nothing."""
    library = backend.get()
    monkeypatch.setattr(cuda, "device_count", lambda: 1)
    monkeypatch.setattr(cuda, "compute_capability", lambda device: (9, 0))
    severity = library.trt.ILogger.ERROR
    return lambda text: lambda *_: library.logger.log(severity, f"IRuntime: Error Code 1: Internal Error ({text})")


def assert_says_what_to_install(message, cause):
    assert "refuses this GPU (compute capability 9.0)" in message and cause in message
    assert ("[tensorrt] extra" if backend.get().is_rtx else "a tensorrt release") in message


@pytest.mark.parametrize("cause", [AT_LOAD, AT_BUILD, "The current SM version is not supported"])
def test_a_gpu_that_is_refused_at_load_is_told_what_to_install(cause, refused_gpu, monkeypatch):
    library = backend.get()
    monkeypatch.setattr(library.trt, "Runtime", lambda _: mock.Mock(deserialize_cuda_engine=refused_gpu(cause)))
    plan = manifest.Plan(manifest.Recipe([]), [], [], False)
    built_by = {"backend": library.name, "backend_version": library.version, "target": library.target()}
    with pytest.raises(Fallback) as caught:
        LoadedPlan(manifest.EngineEntry("engine_0", [], [], [plan], **built_by), plan, b"plan", 0)
    assert caught.value.reason == "load_failed"
    assert_says_what_to_install(str(caught.value), cause)


def test_a_gpu_that_is_refused_at_build_stops_the_conversion(tmp_path, refused_gpu, monkeypatch):
    source = save(lambda x: tf.tanh(x * 2 + 1), tmp_path / "source", x=tf.TensorSpec([None, 4]))
    builder = mock.Mock(wraps=backend.get().builder, build_serialized_network_to_stream=refused_gpu(AT_BUILD))
    monkeypatch.setattr(backend.Backend, "builder", builder)
    with pytest.raises(tftrt_dyn.ConversionError) as caught:
        tftrt_dyn.convert(source, tmp_path / "out", verify=False)
    assert_says_what_to_install(str(caught.value), AT_BUILD)
    assert list(tmp_path.iterdir()) == [source]


def test_other_errors_are_passed_on_as_they_are():
    assert backend.get().explain_refusal("The plan's prism is too small") == "The plan's prism is too small"
