"""The graph side: what is frozen, how segments are cut, and what happens to a node that spoils an engine."""

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.converters.data import normal
from tests.support import DEFAULT, call, convert_and_compare, engines_running, save, stats_of
from tftrt_dyn import timing
from tftrt_dyn.engine import built
from tftrt_dyn.errors import BuildError
from tftrt_dyn.graph import segment
from tftrt_dyn.network import registry

ROWS = tf.TensorSpec([None, 4])
FEEDS = [{"x": normal(n, 4)} for n in (1, 5, 3)]
v1 = tf.compat.v1


def native(x):
    """An op that has no converter."""
    return tf.math.lgamma(x * x + 1.0)


@pytest.fixture
def converters(monkeypatch):
    """Undoes a test's registrations."""
    monkeypatch.setattr(registry, "_converters", dict(registry.converters()))
    registry.converters.cache_clear()
    yield
    monkeypatch.undo()
    registry.converters.cache_clear()


def left(report):
    return {node.op: node.reason for node in report.signatures[DEFAULT].native_ops}


def test_a_path_around_a_native_op_does_not_make_a_cycle(tmp_path):
    def function(x):
        first = tf.tanh(x)
        return {"y": tf.exp(first) + native(first), "side": tf.sin(x)}

    report = convert_and_compare(save(function, tmp_path / "model", x=ROWS), FEEDS, engines=2, whole=False)
    assert left(report) == {"Lgamma": "no converter is registered for this op"}


def test_inner_segments_get_their_ranges_from_the_models(tmp_path):
    def function(x):
        small = native(tf.nn.avg_pool2d(x, 2, 2, "VALID"))
        return {"y": tf.image.resize(small, tf.shape(x)[1:3] * 3)}

    source = save(function, tmp_path / "model", x=tf.TensorSpec([None, None, None, 3]))
    shapes = {"x": tftrt_dyn.ShapeRange((1, 8, 8, 3), (2, 16, 16, 3), (4, 64, 32, 3))}
    feeds = [{"x": normal(1, 8, 8, 3)}, {"x": normal(4, 64, 32, 3)}]
    report = convert_and_compare(source, feeds, engines=2, whole=False, samples=None, shapes=shapes)
    signature = report.signatures[DEFAULT]
    assert signature.engines[1].ranges[0]["Lgamma:0"] == tftrt_dyn.ShapeRange(
        (1, 4, 4, 3), (2, 8, 8, 3), (4, 32, 16, 3)
    )
    assert signature.outputs["y"].shape == [None, None, None, 3]


def test_a_size_that_tensorflow_computes_gets_a_range_of_values(tmp_path):
    def function(x):
        return {"y": tf.image.resize(x, tf.cast(tf.shape(x)[1:3] / 2, tf.int32)) * 2.0}  # `/` gives float64.

    source = save(function, tmp_path / "model", x=tf.TensorSpec([None, None, None, 3]))
    shapes = {"x": tftrt_dyn.ShapeRange((1, 8, 8, 3), (2, 16, 16, 3), (4, 64, 32, 3))}
    feeds = [{"x": normal(1, 9, 8, 3)}, {"x": normal(4, 64, 31, 3)}]
    report = convert_and_compare(source, feeds, engines=None, whole=False, samples=None, shapes=shapes)
    assert tftrt_dyn.ValueRange((4, 4), (8, 8), (32, 16)) in report.signatures[DEFAULT].engines[-1].ranges[0].values()


def test_default_ranges_are_valid_and_generous(tmp_path):
    source = save(
        lambda x: {"y": tf.nn.conv2d(x, normal(7, 7, 3, 4), 1, "VALID")},
        tmp_path / "m",
        x=tf.TensorSpec([None, None, None, 3]),
    )
    [ranges] = tftrt_dyn.analyze(source, min_segment_size=1).signatures[DEFAULT].ranges
    assert ranges["x"] == tftrt_dyn.ShapeRange((1, 8, 8, 3), (1, 224, 224, 3), (64, 2048, 2048, 3))


def test_small_segments_stay_in_tensorflow(tmp_path):
    source = save(lambda x: {"y": tf.tanh(tf.exp(x))}, tmp_path / "model", x=ROWS)
    report = tftrt_dyn.convert(source, tmp_path / "trt")
    assert not report.signatures[DEFAULT].engines and "min_segment_size" in left(report)["Tanh"]
    np.testing.assert_allclose(
        call(tf.saved_model.load(str(tmp_path / "trt")), FEEDS[1])["y"], np.tanh(np.exp(FEEDS[1]["x"])), 1e-5
    )


def test_typical_shapes_get_profiles_of_their_own(tmp_path):
    source = save(lambda x: {"y": tf.tanh(x @ normal(512, 512) / 20)}, tmp_path / "model", x=tf.TensorSpec([None, 512]))
    convert_and_compare(source, [{"x": normal(n, 512)} for n in (1, 1, 1, 8, 8, 8, 3, 5)])
    [manifest] = (tmp_path / "model_trt/assets").glob("*manifest.json")
    assert '"exact_shapes": [[[1, 512]], [[8, 512]]]' in manifest.read_text()


def test_jit_compiled_functions_are_inlined_and_stay_callable(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(normal(4, 4))
    inner = tf.function(lambda x: tf.tanh(x @ module.w), jit_compile=True)
    module.f = tf.function(
        lambda x: {"y": inner(x) + 1.0}, input_signature=[tf.TensorSpec([None, 4], name="x")], jit_compile=True
    )
    tf.saved_model.save(module, str(tmp_path / "model"), module.f)
    convert_and_compare(tmp_path / "model", FEEDS)
    model = tf.saved_model.load(str(tmp_path / "model_trt"))
    with engines_running():
        np.testing.assert_allclose(model.f(FEEDS[1]["x"])["y"], module.f(FEEDS[1]["x"])["y"], atol=5e-3)
    assert stats_of(tmp_path / "model_trt")[0].engine_calls == 1


def test_a_variable_that_another_function_writes_is_not_frozen(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.set_scale = tf.function(module.scale.assign, input_signature=[tf.TensorSpec([])], autograph=False)
    serve = tf.function(lambda x: {"y": tf.tanh(x) * module.scale}).get_concrete_function(
        tf.TensorSpec([None, 4], name="x")
    )
    tf.saved_model.save(module, str(tmp_path / "model"), serve)
    report = tftrt_dyn.convert(tmp_path / "model", tmp_path / "trt", min_segment_size=1)
    assert "writes" in left(report)["ReadVariableOp"]
    model = tf.saved_model.load(str(tmp_path / "trt"))
    model.set_scale(5.0)
    with engines_running():
        np.testing.assert_allclose(call(model, FEEDS[1])["y"], np.tanh(FEEDS[1]["x"]) * 5, 1e-5)


def test_a_training_trace_does_not_keep_statistics_from_freezing(tmp_path):
    module = tf.Module()
    module.mean = tf.Variable(normal(4))

    @tf.function
    def layer(x, training=False):
        if training:
            module.mean.assign(tf.reduce_mean(x, 0))
        return {"y": tf.tanh(x - module.mean)}

    module.layer = layer
    layer.get_concrete_function(ROWS, True)
    tf.saved_model.save(
        module, str(tmp_path / "model"), layer.get_concrete_function(tf.TensorSpec([None, 4], name="x"))
    )
    convert_and_compare(tmp_path / "model", FEEDS)


def test_tf1_loops_and_fed_branches_stay_whole_between_engines(tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, flag = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.bool, [])
            w = v1.Variable(normal(4, 4) / 2, use_resource=True)
            start, step = tf.tanh(x), tf.sin(x)
            looped = v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ w) + step), (0, start))[1]
            y = tf.exp(v1.cond(flag, lambda: looped * 2.0, lambda: -looped)) + step
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x, "flag": flag}, {"y": y})
    finally:
        v1.enable_control_flow_v2()
    feeds = [feed | {"flag": np.bool_(index % 2)} for index, feed in enumerate(FEEDS)]
    report = convert_and_compare(tmp_path / "model", feeds, engines=2, whole=False, tolerance=5e-3)
    assert set(left(report).values()) == {"it is inside TF1 control flow"}


def test_an_outside_converter_joins_the_engine(converters, tmp_path):
    @tftrt_dyn.register_converter("Lgamma")
    def lgamma(net, node, x):
        """Stirling's series, which is exact enough for large arguments."""
        return (x - 0.5) * net.unary("LOG", x) - x + 0.9189385 + 1 / (12 * x)

    convert_and_compare(save(lambda x: {"y": tf.math.lgamma(x * x + 20)}, tmp_path / "model", x=ROWS), FEEDS)


def chain(x):
    return {"y": tf.exp(tf.sin(tf.cos(tf.tanh(x)) + x))}


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (lambda net, x: x * 0.5, "differs from TensorFlow"),
        (lambda net, x: net.concat([x, x], 1), "gives the shape"),
        (lambda net, x: x > 0, "gives bool"),
    ],
)
def test_a_wrong_converter_is_found_and_left_out(wrong, reason, converters, tmp_path):
    tftrt_dyn.register_converter("Sin")(lambda net, node, x: wrong(net, x))
    report = convert_and_compare(save(chain, tmp_path / "model", x=ROWS), FEEDS, engines=2, whole=False)
    assert list(left(report)) == ["Sin"] and reason in left(report)["Sin"]


def test_a_node_that_does_not_build_is_found_and_left_out(monkeypatch, tmp_path):
    build_plan = built.build_plan

    def choosy(assembly, profiles):
        if any(node.op == "Cos" for node in assembly.graph):
            raise BuildError("no kernel")
        return build_plan(assembly, profiles)

    monkeypatch.setattr(built, "build_plan", choosy)
    report = convert_and_compare(save(chain, tmp_path / "model", x=ROWS), FEEDS, engines=2, whole=False)
    assert left(report) == {"Cos": "TensorRT does not build it: no kernel"}


def test_a_very_long_segment_is_cut_into_even_parts(monkeypatch, tmp_path):
    monkeypatch.setattr(segment, "MOST_NODES", 3)
    report = convert_and_compare(save(chain, tmp_path / "model", x=ROWS), FEEDS, engines=2)
    assert [engine.node_count for engine in report.signatures[DEFAULT].engines] == [2, 3]


def test_so_is_one_with_very_many_heavy_layers(monkeypatch, tmp_path):
    def products(x):
        for _ in range(4):
            x = tf.tanh(x @ tf.ones([4, 4]))
        return {"y": x}

    monkeypatch.setattr(segment, "MOST_HEAVY_NODES", 2)
    report = convert_and_compare(save(products, tmp_path / "model", x=ROWS), FEEDS, engines=2)
    assert [engine.node_count for engine in report.signatures[DEFAULT].engines] == [4, 4]


def test_the_way_out_works_under_strict_placement(tmp_path):
    shapes = {"x": tftrt_dyn.ShapeRange((1, 4), max=(2, 4))}
    tftrt_dyn.convert(save(chain, tmp_path / "model", x=ROWS), tmp_path / "trt", shapes=shapes)
    tf.config.set_soft_device_placement(False)
    try:
        model = tf.saved_model.load(str(tmp_path / "trt"))
        got = timing.call(model.signatures[DEFAULT], timing.placed(FEEDS[1]))
    finally:
        tf.config.set_soft_device_placement(True)
    np.testing.assert_allclose(got["y"], chain(FEEDS[1]["x"])["y"], 1e-5)
    assert stats_of(tmp_path / "trt")[0].fallbacks == {"out_of_range": 1}


def test_a_custom_gradient_inside_an_unsaved_function_still_loads(tmp_path):
    """Swish has one. `save` keeps only the signature's wrapper in the object graph."""
    weights = tf.Variable(normal(4, 4))
    convert_and_compare(save(lambda x: {"y": tf.nn.silu(x @ weights)}, tmp_path / "model", x=ROWS), FEEDS)


def max_of_expm1(x):
    """Grappler swaps these two ops, and then reads the first output of the node that makes `x`, whichever `x` is."""
    return tf.reduce_max(tf.math.expm1(x), 0)


def test_an_engine_computes_the_ops_as_written_where_grappler_does_not(tmp_path):
    source = save(lambda x: {"y": max_of_expm1(tf.split(x, [1, -1])[1])}, tmp_path / "model", x=ROWS)
    x = np.repeat(np.float32([[9], [1], [2]]), 4, 1)
    tftrt_dyn.convert(source, tmp_path / "converted", samples=[x], progress=False)
    with engines_running():
        got = call(tf.saved_model.load(str(tmp_path / "converted")), {"x": x})["y"]
    np.testing.assert_allclose(got, [np.expm1(2)] * 4, rtol=1e-5)


def test_grappler_does_not_mix_up_the_outputs_of_an_engine(tmp_path, monkeypatch):
    def function(x):
        both = x * 2.0 + 1.0
        return {"a": max_of_expm1(tf.sin(both)), "b": max_of_expm1(tf.cos(both))}

    monkeypatch.setenv("TF_TRT_OP_DENYLIST", "Expm1,Max")
    report = convert_and_compare(save(function, tmp_path / "model", x=ROWS), FEEDS, whole=False)
    assert set(left(report)) == {"Expm1", "Max"}
