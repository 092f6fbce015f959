"""The bucketed plan, which answers shapes that have no kernels of their own."""

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.converters.data import normal
from tests.support import DEFAULT, assert_close, engines_running, save, stats_of
from tftrt_dyn.engine import built
from tftrt_dyn.errors import BuildError
from tftrt_dyn.network import buckets
from tftrt_dyn.testing import check_converter
from tftrt_dyn.testing.layers.registry import LAYERS

SIZES = [(1, 17, 32), (1, 32, 20), (3, 16, 5), (4, 1, 16), (2, 33, 64)]


def network(x):
    x = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 4, 8) / 4, 1, "SAME"))
    return tf.nn.conv2d(x, normal(1, 1, 8, 8) / 4, 1, "SAME")


def with_a_loop(x):
    return tf.while_loop(lambda y: tf.reduce_max(y) > 1, lambda y: (y / 2,), (network(x) * 8,))[0]


def convert(function, folder, shape=(None, None, None, 4), sample=(2, 32, 32, 4)):
    save(lambda x: {"y": function(x)}, folder / "model", x=tf.TensorSpec(shape))
    ranges = {"x": tftrt_dyn.ShapeRange((1, 1, 1, 4), sample, (16, 256, 256, 4))} if None in shape else None
    options = {"samples": [{"x": normal(*sample)}], "shapes": ranges, "progress": False}
    [engine] = tftrt_dyn.convert(folder / "model", folder / "trt", **options).signatures[DEFAULT].engines
    return engine.notes, list((folder / "trt/assets").glob("*.bucketed"))


def test_heavy_layers_see_only_powers_of_two(monkeypatch):
    engine = check_converter(network, [normal(*size, 4) for size in SIZES]).engine.with_buckets()
    seen = []
    for kind in ("CONVOLUTION", "MATRIX_MULTIPLY"):

        def spy(layer, x, *rest, kind=kind, evaluate=LAYERS[kind].evaluate):
            seen.append((kind, x.shape))
            return evaluate(layer, x, *rest)

        monkeypatch.setitem(LAYERS, kind, LAYERS[kind]._replace(evaluate=spy))
    for size in SIZES:
        engine.run(engine.reference_executors(), [normal(*size, 4)])
    rounded = [(1, 32, 32), (1, 32, 32), (4, 16, 16), (4, 16, 16), (2, 64, 64)]
    assert seen[::2] == [("CONVOLUTION", (n, 4, height + 2, width + 2)) for n, height, width in rounded]
    products = [(1, 32, 32), (1, 32, 32), (4, 16, 16), (4, 1, 16), (2, 64, 64)]
    assert seen[1::2] == [("MATRIX_MULTIPLY", (*size, 8)) for size in products]


def test_what_lies_in_the_padding_reaches_no_result():
    def function(x):
        ones = tf.ones_like(x)
        return tf.matmul(x, ones, transpose_b=True), tf.nn.conv1d(x[..., None], np.ones((3, 1, 1), "f"), 1, "SAME")

    feeds = [normal(3, 5).round(), normal(18, 4).round()]
    for x in feeds:
        x[-1, -1] = np.inf  # The element that is copied into the padding.
    check_converter(function, feeds)


def test_a_model_of_fixed_shapes_has_none(tmp_path):
    assert convert(network, tmp_path, shape=(2, 32, 32, 4)) == ([], [])


def test_one_that_does_not_build_is_left_out(tmp_path, monkeypatch):
    def fail(_):
        raise BuildError("too large")

    monkeypatch.setattr(built.BuiltEngine, "with_buckets", fail)
    [note], files = convert(network, tmp_path)
    assert "no bucketed plan" in note and "too large" in note and not files


def test_one_that_disagrees_is_left_out(tmp_path, monkeypatch):
    spread = buckets.Buckets.spread
    monkeypatch.setattr(buckets.Buckets, "spread", lambda net, x, starts, sizes, _: spread(net, x, starts, sizes, []))
    [note], files = convert(network, tmp_path)
    assert "differ from TensorFlow" in note and not files


@pytest.mark.parametrize("function", [network, with_a_loop])
def test_a_shape_gets_the_same_answers_before_and_after_it_is_recorded(function, tmp_path, caplog):
    notes, files = convert(function, tmp_path)
    assert not notes and len(files) == 1
    model = tf.saved_model.load(str(tmp_path / "trt"))
    devices = [device.name for device in tf.config.list_logical_devices()]
    cases = [(size, device) for size in [(2, 32, 32), (3, 17, 40), (13, 200, 250)] for device in devices]
    with engines_running():
        for size, device in cases:
            for seed in range(5):
                x = np.random.default_rng(seed).normal(size=(*size, 4)).astype("f")
                with tf.device("/CPU:0"):
                    wanted = {"y": function(x).numpy()}
                with tf.device(device):
                    got = model.signatures[DEFAULT](x=tf.identity(x))
                assert_close([{"y": got["y"].numpy()}], [wanted], 5e-3)
                tftrt_dyn.wait_until_idle()
    [record] = stats_of(tmp_path / "trt")
    assert (record.engine_calls, record.fallbacks) == (5 * len(cases), {})
    assert "background work failed" not in caplog.text
