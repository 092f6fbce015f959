"""Calls that go from Python straight to the engine. Each has the result that the graph would give."""

import gc
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.saved_model import registration

import tftrt_dyn
from tests.runtime import tiny
from tests.runtime.tiny import answer, counters, feed, load
from tests.support import DEFAULT, rewritten_by_autograph, save
from tftrt_dyn.direct import ways
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.kernels import EngineKernel
from tftrt_dyn.runtime.settings import settings
from tftrt_dyn.timing import placed

pytestmark = pytest.mark.usefixtures("running")


@pytest.fixture
def graph_calls():
    """Counts the runs of an engine op."""
    with mock.patch.object(EngineKernel, "compute", autospec=True, side_effect=EngineKernel.compute) as compute:
        yield compute
        compute.reset_mock()


@pytest.fixture(params=["array", "host tensor", "device tensor"])
def given(request, monkeypatch):
    """Turns an array into an argument."""
    if request.param == "array":
        return np.asarray
    on_gpu = request.param == "device tensor" and cuda.device_count()
    if request.param == "device tensor" and not on_gpu:
        monkeypatch.setattr(ways, "HOST", ways.LOCAL + "CPU:1")  # The CPU then stands in for a GPU.
    return lambda array: placed({"": array}, "/GPU:0" if on_gpu else "/CPU:0")[""]


def convert_function(function, folder, samples, **specs):
    path = tiny.convert(save(function, folder / "source", **specs), folder / "converted", samples=samples)
    return path, load(path)


def test_only_the_first_call_goes_through_the_graph(converted, given, graph_calls):
    model, xs = load(converted), [feed(1 + seed % 4, 1 + seed % 3, seed) for seed in range(12)]
    results = [model.signatures[DEFAULT](x=given(x)) for x in xs]
    for x, result in zip(xs, results, strict=True):
        assert isinstance(result["y"], tf.Tensor) and list(result) == ["y"]
        np.testing.assert_array_equal(result["y"], answer(x), strict=True)
    assert (graph_calls.call_count, counters(converted)) == (1, (12, {}))


def test_a_fallback_counts_once_and_raises_if_strict(converted, given, graph_calls):
    model = load(converted)
    for x in (feed(), feed(5), feed(), feed(5)):
        np.testing.assert_array_equal(model.signatures[DEFAULT](x=given(x))["y"], answer(x))
    assert (graph_calls.call_count, counters(converted)) == (3, (2, {"out_of_range": 2}))
    with mock.patch.dict("os.environ", TFTRT_DYN_STRICT="1"), pytest.raises(tf.errors.FailedPreconditionError):
        model.signatures[DEFAULT](x=given(feed(5)))


def test_a_failed_assertion_gives_tensorflows_error(tmp_path, given):
    def checked(x):
        tf.debugging.assert_positive(x, "must be positive")
        return {"y": x * 2}

    x = np.ones(3, np.float32)
    path, model = convert_function(checked, tmp_path, [x], x=tf.TensorSpec([3]))
    for _ in range(2):
        assert model.signatures[DEFAULT](x=given(x))["y"].numpy().tolist() == [2] * 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be positive"):
        model.signatures[DEFAULT](x=given(-x))
    assert counters(path) == (2, {"guard": 1})


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int64])
def test_each_argument_and_result_finds_its_place(tmp_path, given, graph_calls, dtype):
    def function(b, a, c):
        return {
            "z": a - b,
            "sum": tf.reduce_sum(c * a),
            "less": b < c,
            "again": a - b,
            "whole": tf.cast(c + c, tf.int32),
        }

    spec, arrays = tf.TensorSpec([None], dtype), np.array([[1, 2], [9, 4], [3, 7]], dtype)
    _, model = convert_function(function, tmp_path, [dict(zip("abc", arrays, strict=True))], b=spec, a=spec, c=spec)
    for names in ("abc", "cab"):
        for rows in ([0, 0, 0], [0, 1, 2], [2, 0, 1]):
            tensors = list(map(given, arrays))
            chosen = {name: tensors[row] for name, row in zip(names, rows, strict=True)}
            got, wanted = model.signatures[DEFAULT](**chosen), function(**chosen)
            for name in wanted:
                np.testing.assert_array_equal(got[name], np.asarray(wanted[name]), strict=True)
    assert graph_calls.call_count == 2


def test_a_size_input_comes_between_others(tmp_path, graph_calls):
    def function(a, b, c):
        return {"y": tf.reshape(a - c, b)}

    a, c, specs = (
        *np.arange(12, dtype=np.float32).reshape(2, 6) ** 2,
        {"a": tf.TensorSpec([6]), "c": tf.TensorSpec([6])},
    )
    feeds = [{"a": a, "b": np.int32(size), "c": c} for size in ([1, 6], [2, 3], [6, 1])]
    _, model = convert_function(function, tmp_path, feeds, b=tf.TensorSpec([2], tf.int32), **specs)
    for each in feeds:
        np.testing.assert_array_equal(model.signatures[DEFAULT](**each)["y"], (a - c).reshape(each["b"]))
    assert graph_calls.call_count == 1


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, lambda x: np.repeat(x, 2, 1)[:, ::2], lambda x: x.astype(">f4"), np.float64, np.ndarray.tolist],
    ids=["columns", "strided", "big-endian", "float64", "list"],
)
def test_arrays_in_any_layout_or_type_give_what_they_did_at_first(converted, form):
    model = load(converted)
    for seed in range(3):
        np.testing.assert_array_equal(model.signatures[DEFAULT](x=form(feed(seed=seed)))["y"], answer(feed(seed=seed)))


def test_bad_arguments_still_raise(converted):
    signature, x = (model := load(converted)).signatures[DEFAULT], tf.constant(feed())
    for _ in range(2):
        signature(x=x)
        for arguments in ({}, {"x": x, "extra": x}, {"y": x}, {"x": tf.cast(x, tf.int32)}, {"x": x[..., :5]}):
            with pytest.raises((TypeError, tf.errors.InvalidArgumentError)):
                signature(**arguments)
    assert counters(converted)[0] == 2 and model


def test_a_positional_argument(converted, graph_calls):
    model = load(converted)
    for seed in range(3):
        np.testing.assert_array_equal(
            model.signatures[DEFAULT](tf.constant(feed(seed=seed)))["y"], answer(feed(seed=seed))
        )
    assert graph_calls.call_count == 1


@pytest.mark.parametrize("nest", [list, dict])
def test_serve_of_a_keras_export(tmp_path, graph_calls, nest):
    def nested(b, a):
        return [b, a] if nest is list else {"b": b, "a": a}

    b, a = keras.Input([2], name="b"), keras.Input([2], name="a")
    keras.Model(nested(b, a), nested(b - a, a * 2)).export(tmp_path / "source", verbose=False)
    x = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    model = load(tiny.convert(tmp_path / "source", tmp_path / "out", samples=[{"a": x[0], "b": x[1]}]))
    for b, a in zip(x, x**2, strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, model.serve(nested(b, a)), nested(b - a, a * 2))
    assert graph_calls.call_count == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, other: {"y": x * 2, "text": tf.strings.as_string(other)},
        lambda x, other: {"y": x * 2, "same": x, "sum": x + other},
        lambda x, other: {"y": x * 2},
    ],
    ids=["a native op", "a returned input", "an unread input"],
)
def test_a_function_that_is_more_than_its_engine_keeps_to_the_graph(tmp_path, graph_calls, function):
    x, spec = np.ones(2, np.float32), tf.TensorSpec([2])
    _, model = convert_function(function, tmp_path, [{"x": x, "other": x}], x=spec, other=spec)
    for scale in (1, 2):
        got = model.signatures[DEFAULT](x=x * scale, other=x)
        tf.nest.map_structure(np.testing.assert_array_equal, got, function(x * scale, x))
    assert graph_calls.call_count == 2


def test_a_side_effect_is_never_skipped(tmp_path):
    count = tf.Variable(0)

    def counting(x):
        count.assign_add(1)
        return {"y": x * 2}

    module = tf.Module()
    module.count, x = count, np.ones(2, np.float32)
    traced = tf.function(counting, autograph=False).get_concrete_function(tf.TensorSpec([2], name="x"))
    tf.saved_model.save(module, tmp_path / "source", traced)
    model = load(tiny.convert(tmp_path / "source", tmp_path / "out", samples=[x]))
    for _ in range(3):
        model.signatures[DEFAULT](x=x)
    assert (model.count.numpy(), counters(tmp_path / "out")) == (3, (3, {}))


def test_it_is_still_one_of_tensorflows_functions(converted, graph_calls):
    signature, x = (model := load(converted)).signatures[DEFAULT], tf.constant(feed())
    signature(x=x)
    with tf.GradientTape():
        signature(x=x)
    np.testing.assert_array_equal(tf.function(lambda x: signature(x=x))(x)["y"], answer(feed()))
    assert graph_calls.call_count == 3 and model
    assert isinstance(signature, tf.types.experimental.ConcreteFunction)
    assert convert_variables_to_constants_v2(signature).outputs


def test_autograph_leaves_it_alone(converted):
    """It would fail on our code, with a warning that asks for a bug report."""
    model = load(converted)

    @tf.function
    def caller(x):
        return model.signatures[DEFAULT](x=x)["y"]

    assert rewritten_by_autograph(lambda: np.testing.assert_array_equal(caller(feed()), answer(feed()))) == ["caller"]


def test_the_model_loads_where_the_shortcut_is_unknown(converted, graph_calls, monkeypatch):
    monkeypatch.setattr(registration, "get_registered_class", lambda name: None)
    model = load(converted)
    for _ in range(2):
        tiny.check(model, feed())
    assert graph_calls.call_count == 2


def test_host_tensors_go_to_the_first_gpu_that_tensorflow_may_use(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    visible = [tf.config.PhysicalDevice(f"/physical_device:GPU:{number}", "GPU") for number in (2, 3)]
    assert settings.device_for_host_tensors == 2
    visible = []
    assert settings.device_for_host_tensors == 0


def test_the_engine_comes_back_after_tensorflow_drops_its_kernels(converted):
    model = load(converted)
    for _ in range(2):
        tiny.check(model, feed())
        tiny.check(model, feed())
        assert counters(converted) == (2, {})
        tf.random.set_seed(0)


def test_large_results_keep_their_values_while_later_calls_run(tmp_path):
    x = np.arange(1 << 20, dtype=np.float32).reshape(4, -1)
    _, model = convert_function(lambda x: {"y": x + x}, tmp_path, [x], x=tf.TensorSpec([None, x.shape[1]]))
    kept = {}
    for number in range(24):
        result = model.signatures[DEFAULT](x=x + number)["y"]
        kept |= {number: result} if number % 3 == 0 else {}
        tftrt_dyn.wait_until_idle()
    assert all(np.array_equal(y, 2 * (x + number)) for number, y in kept.items())


def test_the_engine_goes_with_its_model_and_the_results_stay(converted, given):
    model = load(converted)
    results = [model.signatures[DEFAULT](x=given(feed()))["y"] for _ in range(2)]
    del model
    gc.collect()
    tftrt_dyn.wait_until_idle()
    assert not tiny.stats_of(converted)
    np.testing.assert_array_equal(results[1], answer(feed()))
