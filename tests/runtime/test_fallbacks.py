import shutil

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.runtime import tiny
from tests.runtime.tiny import check, counters, feed, load
from tests.support import DEFAULT, call, save
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import c_api, cuda, once
from tftrt_dyn.runtime.plans import Plans
from tftrt_dyn.runtime.router import Router


def test_shapes_out_of_range_warn_once_and_are_counted(converted, running, caplog):
    model = load(converted)
    for shape in [(2, 4), (5, 4), (2, 9), (0, 4), (4, 8)]:
        check(model, feed(*shape))
    assert counters(converted) == (2, {"out_of_range": 3})
    (warning,) = (record.getMessage() for record in caplog.records if str(converted) in record.getMessage())
    assert "[5, 4, 96]" in warning and "[1..4, 1..8, 96]" in warning


def test_implicit_batch_runs_a_larger_batch_in_chunks(source, tmp_path, running):
    path = tiny.convert(source, tmp_path / "out", mode="implicit_batch", max_batch_size=3, samples=[feed()])
    model = load(path)
    for device in ("/CPU:0", None):
        with tf.device(device):
            for shape in [(3, 4), (7, 4), (2, 5)]:
                check(model, feed(*shape))
    assert counters(path) == (4, {"out_of_range": 2})


def test_explicit_batch_takes_the_sample_shapes_only(source, tmp_path, running):
    path = tiny.convert(source, tmp_path / "out", mode="explicit_batch", samples=[feed(1, 3), feed(2, 4)])
    model = load(path)
    for shape in [(1, 3), (2, 4), (1, 4)]:
        check(model, feed(*shape))
    assert counters(path) == (2, {"out_of_range": 1})


@pytest.mark.skipif(cuda.device_count() > 0, reason="needs a machine with no GPU")
def test_with_no_gpu_tensorflow_answers(converted):
    model = load(converted)
    check(model, feed())
    assert counters(converted) == (0, {"no_gpu": 1})


def test_strict_raises_instead(converted, running, strict):
    model = load(converted)
    with pytest.raises(tf.errors.FailedPreconditionError, match=r"out_of_range: its inputs \[5, 4, 96\]"):
        check(model, feed(5))
    check(model, feed())


def test_the_environment_sets_strict_unless_the_program_has(converted, running, monkeypatch):
    model, native = load(converted), "TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION"
    for name, on, off in [("TFTRT_DYN_STRICT", "1", "0"), ("TFTRT_DYN_STRICT", "True ", ""), (native, "False", "1")]:
        monkeypatch.setenv(name, on)
        with pytest.raises(tf.errors.FailedPreconditionError):
            check(model, feed(5))
        tftrt_dyn.set_strict(False)
        try:
            check(model, feed(5))
        finally:
            tftrt_dyn.set_strict(None)
        monkeypatch.setenv(name, off)
        check(model, feed(5))


def test_a_failed_assert_raises_tensorflows_own_error(tmp_path, running):
    def function(x):
        with tf.control_dependencies([tf.Assert(tf.reduce_min(x) >= 0, ["no negatives, please"])]):
            return {"y": x * 2 + 1}

    source = save(function, tmp_path / "source", x=tf.TensorSpec([None]))
    path = tiny.convert(source, tmp_path / "out", samples=[np.ones(3, np.float32)])
    model = load(path)
    for device in ("/CPU:0", None):
        with tf.device(device):
            with pytest.raises(tf.errors.InvalidArgumentError, match="no negatives, please"):
                call(model, {"x": [1.0, -1.0]})
            assert call(model, {"x": [1.0, 2.0]})["y"].tolist() == [3, 5]
    assert counters(path) == (2, {"guard": 2})


@pytest.fixture(scope="module")
def integer_model(tmp_path_factory):
    def function(x, ids, size):
        return {"y": tf.gather(x, ids) * 2 + tf.ones(size), "next": ids + 1, "shape": tf.shape(x) * 2}

    specs = {"x": tf.TensorSpec([None]), "ids": tf.TensorSpec([None], tf.int32), "size": tf.TensorSpec([2], tf.int32)}
    source = save(function, tmp_path_factory.mktemp("integers") / "source", **specs)
    shapes = {"x": tftrt_dyn.ShapeRange([1], [4], [8]), "ids": tftrt_dyn.ShapeRange([1], [3], [3])}
    shapes["size"] = tftrt_dyn.ValueRange([1, 1], [2, 1], [4, 1])
    return tiny.convert(source, source.with_name("converted"), shapes=shapes)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("device", ["/CPU:0", pytest.param("/GPU:0", marks=pytest.mark.gpu)])
def test_int32_tensors_pass_both_ways_on_either_device(integer_model, tmp_path, running, device, nested):
    """Nested, the integers come from TensorFlow's ops and go to them, in whichever memory those use."""
    path = shutil.copytree(integer_model, tmp_path / "model")
    model = load(path)

    def outer(x, ids, size):
        results = model.signatures[DEFAULT](x=x * 1, ids=tf.abs(ids), size=tf.abs(size))
        return {name: tf.abs(tensor) for name, tensor in results.items()}

    function = tf.function(outer, autograph=False, reduce_retracing=True) if nested else model.signatures[DEFAULT]
    for length, rows in [(4, 2), (9, 2), (4, 5)]:
        x, ids = np.arange(length, dtype=np.float32), np.array([3, 0, 2], np.int32)
        with tf.device(device):
            got = function(x=tf.identity(x), ids=tf.identity(ids), size=tf.identity(np.array([rows, 1], np.int32)))
        assert got["y"].numpy().tolist() == [[7, 1, 5]] * rows
        assert got["next"].numpy().tolist() == [4, 1, 3] and got["shape"].numpy().tolist() == [2 * length]
    assert counters(path) == (1, {"out_of_range": 2})


def no_memory(*_, **__):
    raise Fallback("out_of_memory", "there is none left")


def test_an_engine_that_found_no_memory_loads_later(converted, running, monkeypatch):
    model = load(converted)
    with monkeypatch.context() as patch:
        patch.setattr(once, "RETRY_SECONDS", 0)
        patch.setattr(Plans, "_load", no_memory)
        check(model, feed())
    check(model, feed())
    assert counters(converted) == (1, {"out_of_memory": 1})


def test_no_memory_for_an_output_falls_back_or_is_a_clean_error(converted, running, monkeypatch):
    model, allocate = load(converted), c_api.CApi.allocate_output

    def only_small(api, context, index, dtype, shape, status):
        return (no_memory if len(shape) == 3 else allocate)(api, context, index, dtype, shape, status)

    with monkeypatch.context() as patch:
        patch.setattr(once, "RETRY_SECONDS", 0)
        patch.setattr(c_api.CApi, "allocate_output", only_small)
        patch.setenv("TFTRT_DYN_STRICT", "1")
        with pytest.raises(tf.errors.ResourceExhaustedError, match="none left"):
            check(model, feed())
        patch.delenv("TFTRT_DYN_STRICT")
        check(model, feed())
    check(model, feed())
    assert counters(converted) == (1, {"out_of_memory": 1})


@pytest.mark.gpu
def test_a_failed_cuda_allocation_falls_back_and_passes(converted, monkeypatch):
    model = load(converted)
    with tf.device("/CPU:0"):
        with monkeypatch.context() as patch:
            patch.setattr(once, "RETRY_SECONDS", 0)
            patch.setattr(cuda.Buffer, "reserve", no_memory)
            check(model, feed())
        check(model, feed())
    assert counters(converted) == (1, {"out_of_memory": 1})


def test_shapes_that_found_no_memory_are_left_to_tensorflow_for_a_while(converted, running, monkeypatch):
    model = load(converted)
    with monkeypatch.context() as patch:
        patch.setattr(once, "RETRY_SECONDS", 1e9)
        patch.setattr(Router, "run", no_memory)
        check(model, feed(4, 8))
    check(model, feed(4, 8))
    check(model, feed())
    assert counters(converted) == (1, {"out_of_memory": 2})
