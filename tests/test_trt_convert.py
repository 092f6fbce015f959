import gc
import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.compiler.tensorrt import trt_convert as original

import tftrt_dyn
from tests.support import DEFAULT, assert_close, call, engines_running, rewritten_by_autograph, save, stats_of
from tftrt_dyn import ShapeRange, pipeline, profile_strategies
from tftrt_dyn import trt_convert as trt
from tftrt_dyn.graph.ir import Spec

WEIGHTS = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32) / 6
TOLERANCE = 0.005  # Products may round to TF32.


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def dense(x):
    return {"y": np.tanh(x @ WEIGHTS + 1)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("tftrt") / "source"
    return str(save(lambda x: {"y": tf.tanh(tf.matmul(x, WEIGHTS) + 1)}, path, x=tf.TensorSpec([None, None, 32])))


@pytest.fixture
def conversions(monkeypatch):
    """The arguments and the report of each conversion."""
    calls, convert = [], pipeline.convert

    def recorded(*paths, **arguments):
        calls.append((arguments, convert(*paths, **arguments)))
        return calls[-1][1]

    monkeypatch.setattr(pipeline, "convert", recorded)
    return calls


def assert_engines_answer(path, shapes, tolerance=TOLERANCE):
    model = tf.saved_model.load(str(path))
    with engines_running():
        got = [call(model, {"x": data(*shape)}) for shape in shapes]
    assert_close(got, [dense(data(*shape)) for shape in shapes], tolerance)
    assert [(each.engine_calls, each.fallbacks) for each in stats_of(path)] == [(len(shapes), {})]


def parameters(function):
    return [(name, each.default) for name, each in inspect.signature(function).parameters.items()]


def test_signatures_and_defaults_are_tf_trts():
    methods = [name for name in vars(original.TrtGraphConverterV2) if not name.startswith("_")]
    assert {"convert", "build", "save", "summary"} <= set(methods)
    for name in ["__init__", *methods]:
        ours, theirs = (getattr(module.TrtGraphConverterV2, name) for module in (trt, original))
        assert parameters(ours) == parameters(theirs), name
    assert parameters(trt.TrtConversionParams) == parameters(original.TrtConversionParams)
    for name in vars(original):
        if name.startswith(("DEFAULT_", "PROFILE_")):
            assert getattr(trt, name) == getattr(original, name), name
    assert trt.supported_profile_strategies() == original.supported_profile_strategies()
    assert trt.TrtPrecisionMode.supported_precision_modes() == original.TrtPrecisionMode.supported_precision_modes()
    assert [getattr(trt.TrtPrecisionMode, name) for name in ("FP32", "FP16", "INT8")] == ["FP32", "FP16", "INT8"]


def test_a_default_script_converts_once_and_answers_for_other_shapes(source, tmp_path, conversions):
    converter = trt.TrtGraphConverterV2(input_saved_model_dir=source)
    function = converter.convert()
    converter.build(input_fn=lambda: ((data(2, 5, 32),) for _ in range(2)))
    with engines_running():
        by_position, by_name = function(data(3, 4, 32)), function(x=tf.constant(data(3, 4, 32)))
    assert_close([{"y": each["y"].numpy()} for each in (by_position, by_name)], [dense(data(3, 4, 32))] * 2, TOLERANCE)
    assert list(function.structured_outputs) == ["y"]
    converter.save(str(tmp_path / "out"))
    [(arguments, _)] = conversions
    assert (arguments["build_at_runtime"], arguments["max_runtime_plans"]) == (True, 1)
    del converter, function
    gc.collect()
    assert_engines_answer(tmp_path / "out", [(2, 5, 32), (7, 40, 32)])


def test_save_needs_no_build_and_replaces_a_saved_model(source, tmp_path, conversions):
    save(lambda other: other + 1, tmp_path / "out", other=tf.TensorSpec([]))
    params = trt.DEFAULT_TRT_CONVERSION_PARAMS._replace(
        precision_mode=trt.TrtPrecisionMode.FP16, maximum_cached_engines=7, allow_build_at_runtime=False
    )
    converter = trt.TrtGraphConverterV2(source, ["serve"], DEFAULT, conversion_params=params)
    converter.convert()
    converter.save(tmp_path / "out", options=tf.saved_model.SaveOptions())
    [(arguments, report)] = conversions
    assert (report.precision, arguments["build_at_runtime"], arguments["max_runtime_plans"]) == ("fp16", False, 7)
    assert_engines_answer(tmp_path / "out", [(1, 3, 32)], 0.02)
    with pytest.raises(ValueError, match="never changed"):
        converter.save(source)


def test_positions_follow_the_signatures_flat_inputs(tmp_path):
    specs = {"z": tf.TensorSpec([None]), "a": tf.TensorSpec([None])}
    source = save(lambda z, a: {"y": tf.abs(z * 2) - a}, tmp_path / "source", **specs)
    flat = [tensor.op.name for tensor in tf.saved_model.load(str(source)).signatures[DEFAULT].inputs]
    converter = trt.TrtGraphConverterV2(source)
    function = converter.convert()
    feed = {"z": np.float32([1, 2]), "a": np.float32([10, 20])}
    with engines_running():
        assert function(*(feed[name] for name in flat))["y"].numpy().tolist() == [-8, -16]
    with pytest.raises(TypeError, match=r"\['a', 'z'\]"):
        function(feed["a"], a=feed["a"])


SMALL, LARGE = (2, 9, 32), (4, 3, 32)
EXACT, WHOLE = [ShapeRange(SMALL), ShapeRange(LARGE)], ShapeRange((2, 3, 32), max=(4, 9, 32))
PROFILES = {
    "Range": [WHOLE],
    "optimal": EXACT,
    "Range+Optimal": [*EXACT, WHOLE],
    "ImplicitBatchModeCompatible": [ShapeRange((1, 9, 32), SMALL), ShapeRange((1, 3, 32), LARGE)],
}


@pytest.mark.parametrize("strategy", PROFILES)
def test_profile_strategies(strategy, source, tmp_path, conversions):
    converter = trt.TrtGraphConverterV2(source, use_dynamic_shape=True, dynamic_shape_profile_strategy=strategy)
    converter.convert()
    converter.build(lambda: [[data(*SMALL)], {"x": data(*LARGE)}, tf.constant(data(*SMALL))])
    converter.save(tmp_path / "out")
    [engine] = conversions[0][1].signatures[DEFAULT].engines
    assert engine.ranges == [{"x": allowed} for allowed in PROFILES[strategy]]
    assert_engines_answer(tmp_path / "out", [SMALL, LARGE])


def test_one_range_covers_shapes_past_the_limit_on_profiles():
    feeds = [{"x": np.zeros(size)} for size in range(1, 41)]
    profiles = profile_strategies.profiles_for("Optimal", feeds, {"x": Spec(tf.float64, (None,))})
    assert [each["x"] for each in profiles] == [*map(ShapeRange, range(1, 17)), ShapeRange(1, max=40)]


def test_zeros_give_shapes_and_are_not_samples(source, tmp_path, conversions):
    converter = trt.TrtGraphConverterV2(source)
    converter.convert()
    converter.build(lambda: [np.zeros((1, 5000, 32), np.float32)])
    converter.save(tmp_path / "out")
    assert conversions[0][0]["samples"] == []
    assert_engines_answer(tmp_path / "out", [(1, 5000, 32), (2, 1, 32)])


def test_int8_calibrates_on_the_calibration_data_alone(source, tmp_path, conversions):
    converter = trt.TrtGraphConverterV2(source, precision_mode="INT8", use_dynamic_shape=True)
    with pytest.raises(ValueError, match="calibration_input_fn"):
        converter.convert()
    converter.convert(calibration_input_fn=lambda: [(data(4, 8, 32),)])
    converter.build(lambda: [(data(1, 300, 32) * 1000,)])
    converter.save(tmp_path / "out")
    [(arguments, report)] = conversions
    assert report.precision == "int8" and [feed["x"].shape for feed in arguments["samples"]] == [(4, 8, 32)]
    assert (1, 300, 32) in report.signatures[DEFAULT].ranges[0]["x"]
    assert_engines_answer(tmp_path / "out", [(4, 8, 32)], 0.15)


def test_summary_denylist_and_drawing_build_nothing(source, tmp_path, conversions, monkeypatch):
    monkeypatch.setenv("TF_TRT_OP_DENYLIST", "Tanh,Relu")
    monkeypatch.setenv("TF_TRT_EXPORT_GRAPH_VIZ_PATH", str(tmp_path / "graph.dot"))
    converter = trt.TrtGraphConverterV2(source, minimum_segment_size=2)
    converter.convert()
    lines, short = [], []
    converter.summary(print_fn=lines.append)
    converter.summary(detailed=False, print_fn=short.append)
    assert "\t- AddV2: 1x" in lines and "\t- AddV2: 1x" not in short
    assert lines[-2:] == ["[*] Total number of TensorRT engines: 1", "[*] % of OPs Converted: 66.67% [2/3]"]
    assert any("Tanh" in line and "TF_TRT_OP_DENYLIST" in line for line in lines)
    assert "engine_0" in (tmp_path / "graph.dot").read_text() and not conversions


def test_native_segment_execution_can_be_forbidden(source, monkeypatch):
    converter = trt.TrtGraphConverterV2(source, None, None, True, "Optimal", allow_build_at_runtime=False)
    function = converter.convert()
    converter.build(lambda: [data(*SMALL)])
    with engines_running():
        np.testing.assert_allclose(function(data(*LARGE))["y"], dense(data(*LARGE))["y"], atol=TOLERANCE)
        monkeypatch.setenv("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION", "False")
        with pytest.raises(tf.errors.OpError, match="out_of_range"):
            function(data(*LARGE))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"precision_mode": "FP64"}, "precision must be one of"),
        ({"minimum_segment_size": 0}, "min_segment_size"),
        ({"use_dynamic_shape": True, "dynamic_shape_profile_strategy": "Best"}, r"Range\+Optimal"),
        ({"input_saved_model_signature_key": "predict"}, DEFAULT),
        ({"input_saved_model_tags": ["train"]}, "serve"),
    ],
)
def test_bad_arguments(arguments, message, source):
    with pytest.raises(ValueError, match=message):
        trt.TrtGraphConverterV2(source, **arguments).convert()


def test_calls_out_of_order(source, tmp_path, capsys):
    converter = trt.TrtGraphConverterV2(source, minimum_segment_size=-1)
    for early in (converter.summary, lambda: converter.build(list), lambda: converter.save(tmp_path / "out")):
        with pytest.raises(RuntimeError, match=r"Call convert\(\)"):
            early()
    with pytest.raises(ValueError, match="only for"):
        converter.convert(lambda: [data(*SMALL)])
    converter.convert()
    with pytest.raises(tftrt_dyn.ConversionError, match="gave nothing"):
        converter.build(list)
    converter.build(lambda: [data(*SMALL)])
    with pytest.raises(NotImplementedError):
        converter.build(lambda: [data(*SMALL)])
    converter.summary()
    assert "TensorRT engines: 0" in capsys.readouterr().out


def test_autograph_leaves_the_function_alone(source):
    function, x = trt.TrtGraphConverterV2(input_saved_model_dir=source).convert(), data(2, 3, 32)

    @tf.function
    def caller(x):
        return function(x)

    def check():
        assert_close([{"y": caller(x)["y"].numpy()}], [dense(x)], TOLERANCE)

    with engines_running():
        assert rewritten_by_autograph(check) == ["caller"]
