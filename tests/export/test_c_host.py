"""Exports in a C program, through the C++ loader that TensorFlow Serving uses."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

import tftrt_dyn
from tests import cases
from tests.support import DEFAULT, assert_close, call, save
from tftrt_dyn.runtime import cuda

PACKAGE = Path(tftrt_dyn.__file__).parent
THREADS, ROUNDS = 4, 3
CALLING_BACK = """
from tftrt_dyn.engine import backend
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime.settings import settings

class Logging:
    def execute(self, *_):
        backend.get().trt.Runtime(backend.get().logger).deserialize_cuda_engine(b"not a plan" * 40)
        raise Fallback("logged", "it was asked to")

settings.reference = lambda *_: Logging()
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    program, libraries = tmp_path_factory.mktemp("host") / "host", tf.sysconfig.get_lib()
    sources = [Path(__file__).with_name("host.c"), PACKAGE / "export/loader.c"]
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{PACKAGE}/export", f"-L{libraries}"]
    linked = [f"-Wl,-rpath,{libraries}", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2", "-ldl"]
    subprocess.run(["cc", *flags, *sources, *linked, "-o", program], check=True)
    return program


def run(host, *arguments, hooks="", **changes):
    """`hooks` is a folder with a sitecustomize.py."""
    environment = {
        "TFTRT_DYN_LIBPYTHON": "{LIBDIR}/libpython{LDVERSION}.so.1.0".format_map(sysconfig.get_config_vars()),
        "PYTHONFAULTHANDLER": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(hooks), str(PACKAGE.parent), os.environ.get("PYTHONPATH")])),
    }
    command = [host, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment | changes, capture_output=True, text=True, timeout=300)


def encode(array):
    data = b"".join(item + b"\0" for item in array.flat) if array.dtype == object else array.tobytes()
    numbers = [tf.as_dtype(array.dtype).as_datatype_enum, len(data), array.ndim, *array.shape]
    return " ".join(map(str, numbers)).encode() + b"\n" + data


def decode(file):
    dtype, size, _, *shape = map(int, file.readline().split())
    data = file.read(size)
    if dtype == tf.string.as_datatype_enum:
        return np.array(data.split(b"\0")[:-1], object).reshape(shape)
    return np.frombuffer(data, tf.as_dtype(dtype).as_numpy_dtype).reshape(shape)


def job_of(path, feeds):
    def port(info):
        return "\n{} {}\n".format(*f"{info.name}:0".split(":")).encode()

    signature = parse_saved_model(str(path)).meta_graphs[0].signature_def[DEFAULT]
    parts = [b"\n%d" % len(feeds)]
    for feed in feeds:
        parts.append(b"\n%d %d" % (len(feed), len(signature.outputs)))
        parts += [port(signature.inputs[name]) + encode(array) for name, array in feed.items()]
        parts += [port(signature.outputs[name]) for name in sorted(signature.outputs)]
    return b"".join(parts)


def large_weights(path):
    kit = cases.Kit(0)
    first, second = kit.weight(96, 128), kit.weight(128, 64)
    save(lambda x: {"y": tf.tanh(x @ first) @ second}, path, x=cases.spec(None, 96))
    return [{"x": kit.normal(rows, 96)} for rows in (1, 7, 3)]


def test_exports_answer_from_several_threads(host, tmp_path):
    feeds = {
        name: cases.export(name, tmp_path / name).feeds[DEFAULT] for name in ("vocabulary_asset", "tf1_saved_model")
    }
    feeds["weights"] = large_weights(tmp_path / "weights")
    exports, wanted = {}, {}
    for name in feeds:
        base = tmp_path / "served" / name
        exports[name] = tftrt_dyn.export_for_serving(
            tmp_path / name, base, samples=feeds[name], min_segment_size=1
        ).path
        with tf.device("/CPU:0"):
            original = tf.saved_model.load(str(tmp_path / name))
            wanted[name] = [call(original, feed) for feed in feeds[name]]
    # Without plans, the weights op runs on a GPU too.
    exports["no_plans"] = shutil.copytree(
        exports["weights"], tmp_path / "no_plans", ignore=shutil.ignore_patterns("*.plan")
    )
    feeds["no_plans"], wanted["no_plans"] = feeds["weights"], wanted["weights"]
    assert b"TftrtDynWeights" in (exports["weights"] / "saved_model.pb").read_bytes()

    (tmp_path / "job").write_bytes(b"".join(job_of(exports[name], feeds[name]) for name in feeds))
    result = run(host, THREADS, ROUNDS, tmp_path / "job", *exports.values())
    assert result.returncode == 0, (result.stdout, result.stderr[-3000:])

    for thread in range(THREADS):
        with open(tmp_path / f"job.{thread}", "rb") as file:
            for name in [*feeds] * ROUNDS:
                assert_close([{key: decode(file) for key in sorted(each)} for each in wanted[name]], wanted[name], 5e-3)
    loaded, unloaded = map(json.loads, result.stdout.splitlines()[-2:])
    for name, path in exports.items():
        counters = [each for each in loaded if each["model"] == str(path)]
        count = THREADS * ROUNDS * len(feeds[name])
        expected = (0, {"no_gpu": count})
        if cuda.device_count():
            expected = (0, {"damaged": count}) if name == "no_plans" else (count, {})
        assert counters, loaded
        assert all((each["engine_calls"], each["fallbacks"]) == expected for each in counters), (loaded, result.stderr)
    assert unloaded == []


def test_tensorrt_may_call_back_on_any_of_tensorflows_threads(host, tmp_path):
    """TensorRT is first imported inside a kernel here, and logs an error in each call."""
    feeds = large_weights(tmp_path / "model")
    tftrt_dyn.convert(tmp_path / "model", tmp_path / "trt")
    (tmp_path / "job").write_bytes(job_of(tmp_path / "trt", feeds))
    (tmp_path / "sitecustomize.py").write_text(CALLING_BACK)
    result = run(host, THREADS, 10, tmp_path / "job", tmp_path / "trt", hooks=tmp_path)
    assert result.returncode == 0, result.stderr[-3000:]
    assert json.loads(result.stdout.splitlines()[-2])[0]["fallbacks"] == {"logged": THREADS * 10 * len(feeds)}


def test_a_start_up_hook_cannot_crash_the_host(host, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import hashlib\nprint(hashlib.md5().name, flush=True)\nimport tensorflow"
    )
    result = run(host, hooks=tmp_path)
    assert result.stdout == "md5\n" and "host: usage" in result.stderr, result.stderr[-3000:]
    assert "import of tensorflow halted" in result.stderr


@pytest.mark.parametrize(
    ("library", "message"), [("", "set TFTRT_DYN_LIBPYTHON"), ("libm.so.6", "is not Python's shared library")]
)
def test_host_starts_without_python_and_says_why(host, library, message):
    result = run(host, TFTRT_DYN_LIBPYTHON=library)
    assert message in result.stderr and "host: the ops are not registered" in result.stderr


def test_loader_references_every_function_that_the_runtime_looks_up():
    runtime = "".join(path.read_text() for path in (PACKAGE / "runtime").glob("*.py"))
    looked_up = {"".join(names) for names in re.findall(r'"(TF_[A-Z][a-z]\w+|_Z\w+)"|lib\.(TF_\w+)', runtime)}
    assert looked_up == set(re.findall(r"^  X\((\w+)\)", (PACKAGE / "export/loader.c").read_text(), re.MULTILINE))
