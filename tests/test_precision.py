"""Reduced precision: what is reduced, what stays in float32, and that the answers stay right."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from benchmarks.models import text
from tests.converters.data import normal
from tests.support import DEFAULT, call, convert_and_compare, engines_running, save, stats_of
from tftrt_dyn.engine import backend
from tftrt_dyn.engine.manifest import FILE_PREFIX

ROWS = tf.TensorSpec([None, 64])
FEEDS = [{"x": normal(n, 64)} for n in (4, 32)]
WEIGHTS = [normal(64, 64, seed=seed) / 8 for seed in range(4)]


def dense(x, index, weights=None):
    return tf.matmul(x, WEIGHTS[index] if weights is None else weights, name=f"dense{index}")


def stack(x):
    for index in range(4):
        x = tf.tanh(dense(x, index))
    return {"y": x}


def engine_of(function, tmp_path, feeds=FEEDS, spec=ROWS, **options):
    report = convert_and_compare(save(function, tmp_path / "model", x=spec), feeds, **options)
    return report.signatures[DEFAULT].engines[0]


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"), [("fp16", "float16", 3e-3), ("bf16", "bfloat16", 3e-2), ("int8", "int8", 0.1)]
)
def test_heavy_layers_are_reduced(precision, dtype, tolerance, tmp_path):
    engine = engine_of(stack, tmp_path, precision=precision, tolerance=tolerance)
    assert engine.precisions == {dtype: [f"dense{index}" for index in range(4)]}
    assert tolerance / 100 < engine.error < tolerance


@pytest.mark.parametrize("scale", [1e5, 1e-7])
def test_a_layer_whose_values_do_not_fit_stays_in_float32(scale, tmp_path):
    def function(x):
        return {"y": dense(tf.sin(dense(tf.abs(dense(x, 0)) * scale, 1) / scale), 2)}

    engine = engine_of(function, tmp_path, precision="fp16", tolerance=0.01)
    assert sorted(engine.precisions["float16"])[-1] == "dense2" and len(engine.precisions["float32"]) == 1
    assert not engine.notes, "the ranges alone should have told"


def test_only_the_layer_at_fault_is_promoted(tmp_path):
    def function(x):
        shifted = dense(tf.tanh(dense(x, 0)) + 300.0, 1, np.eye(64, dtype=np.float32))
        return {"y": dense(tf.tanh(dense(tf.sin(shifted), 2)), 3)}

    engine = engine_of(function, tmp_path, precision="fp16", tolerance=0.02)
    assert engine.precisions == {"float16": ["dense0", "dense2", "dense3"], "float32": ["dense1"]}
    assert "promoted" in engine.notes[0]


def test_an_input_that_overflows_float16_still_gets_the_right_answer(tmp_path):
    save(lambda x: {"y": dense(tf.nn.relu(dense(x, 0)), 1)}, tmp_path / "model", x=ROWS)
    tftrt_dyn.convert(tmp_path / "model", tmp_path / "trt", samples=FEEDS, precision="fp16")
    model, x = tf.saved_model.load(str(tmp_path / "trt")), normal(4, 64) * 1e5
    with engines_running():
        got = call(model, {"x": x})["y"]
    np.testing.assert_allclose(got, np.maximum(x @ WEIGHTS[0], 0) @ WEIGHTS[1], atol=500)
    assert stats_of(tmp_path / "trt")[0].fallbacks == {"guard": 1}


@pytest.mark.parametrize("argmax", [tf.argmax, keras.ops.argmax])
def test_a_near_tie_does_not_cost_the_reduced_precision(argmax, tmp_path):
    twins = np.repeat(WEIGHTS[0][:, :1], 2, 1) + normal(64, 2) * 1e-5
    save(lambda x: {"best": argmax(dense(tf.tanh(dense(x, 0)), 1, twins), 1)}, tmp_path / "model", x=ROWS)
    report = tftrt_dyn.convert(tmp_path / "model", tmp_path / "trt", samples=FEEDS, precision="fp16")
    [engine] = report.signatures[DEFAULT].engines
    assert list(engine.precisions) == ["float16"] and 0 < engine.error < 0.02
    assert not report.signatures[DEFAULT].native_ops


def test_box_coordinates_stay_in_float32(tmp_path):
    anchors = 1000 + abs(normal(64))

    def function(x):
        boxes = tf.reshape(dense(x, 0) * 0.01 + anchors, [-1, 4])
        return {"boxes": boxes - 1000.0}

    assert list(engine_of(function, tmp_path, precision="fp16", tolerance=1e-3).precisions) == ["float16"]


def test_int8_says_which_layers_stay_out(tmp_path):
    def function(x):
        return {"y": dense(tf.reduce_mean(tf.nn.conv2d(x, normal(3, 3, 3, 64), 1, "SAME"), [1, 2]), 0)}

    feeds = [{"x": normal(2, 8, 8, 3)}]
    engine = engine_of(function, tmp_path, feeds, tf.TensorSpec([None, 8, 8, 3]), precision="int8", tolerance=0.05)
    if not backend.get().has_int8_convolution:
        assert engine.precisions == {"float16": ["Conv2D"], "int8": ["dense0"]}
        assert "no INT8 kernel" in engine.notes[0]


def test_int8_needs_samples(tmp_path):
    with pytest.raises(tftrt_dyn.ConversionError, match="calibrates on `samples`"):
        tftrt_dyn.convert(save(stack, tmp_path / "model", x=ROWS), tmp_path / "trt", precision="int8")
    assert not list(tmp_path.glob("*trt*")) and not list(tmp_path.rglob(FILE_PREFIX + "*"))


def signed(x, limit):
    return tf.quantization.quantize_and_dequantize_v2(x, -limit, limit, range_given=True, narrow_range=True)


def per_channel(weights):
    limit = np.abs(weights).max(0) * 0.8
    return tf.quantization.fake_quant_with_min_max_vars_per_channel(weights, -limit, limit, narrow_range=True)


def test_int8_keeps_the_grids_of_quantisation_aware_training(tmp_path):
    def function(x):
        unsigned = tf.quantization.fake_quant_with_min_max_args(x, 0, 3)
        return {"y": dense(signed(x, 2.0), 0, per_channel(WEIGHTS[0])) + dense(unsigned, 1, signed(WEIGHTS[1], 0.3))}

    # Any other grid would be off by about 1e-2.
    engine = engine_of(function, tmp_path, precision="int8", tolerance=2e-3, samples=None)
    assert engine.precisions == {"int8": ["dense0"], "float16": ["dense1"]}
    assert "signed 8-bit grid" in engine.notes[0]


def test_scores_that_float16_makes_equal_do_not_cost_the_reduced_precision(tmp_path):
    corners = abs(normal(1, 64, 1, 2))
    boxes = np.concatenate([corners, corners + 0.5], -1)

    def function(x):
        scores = tf.sigmoid(dense(x, 0, np.repeat(WEIGHTS[0][:, :8], 8, 1) + normal(64, 64) * 1e-6))
        return tf.image.combined_non_max_suppression(boxes, scores[:1, :, None], 20, 20)._asdict()

    save(function, tmp_path / "model", x=ROWS)
    report = tftrt_dyn.convert(tmp_path / "model", tmp_path / "trt", samples=FEEDS, precision="fp16")
    [engine] = report.signatures[DEFAULT].engines
    assert list(engine.precisions) == ["float16"] and 0 < engine.error < 0.02


def test_int8_keeps_the_small_channels_beside_a_huge_one(tmp_path):
    channels = np.where(np.arange(64) == 3, 200, 1).astype("f")
    source = save(lambda x: {"y": dense(x, 0, WEIGHTS[0] / channels[:, None])}, tmp_path / "model", x=ROWS)
    tftrt_dyn.convert(
        source, tmp_path / "trt", samples=[{"x": normal(8, 64) * channels}], precision="int8", min_segment_size=1
    )

    x = normal(3, 64, seed=1) * channels / 2
    model = tf.saved_model.load(tmp_path / "trt")
    with engines_running():
        got = call(model, {"x": x})["y"]
    wanted = np.asarray(dense(x, 0, WEIGHTS[0] / channels[:, None]))
    assert (abs(got - wanted).max(1) < 0.06 * abs(wanted).max(1)).all()
    assert [(each.engine_calls, each.fallbacks) for each in stats_of(tmp_path / "trt")] == [(1, {})]


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_beside_int8_is_within_the_rounding_of_float16(tmp_path, approximate):
    def function(x):
        halves = tf.cast(x, tf.float16)
        return {"y": dense(x, 0), "gelu": tf.cast(keras.activations.gelu(halves, approximate), tf.float32)}

    engine = engine_of(function, tmp_path, precision="int8", tolerance=0.1)
    x = np.float16([*np.linspace(-8, 8, 122), -6e3, -300, -40, 40, 300, 6e3]).astype("f").reshape(2, 64)
    model = tf.saved_model.load(tmp_path / "model_trt")
    with engines_running():
        got = call(model, {"x": x})["gelu"]
    np.testing.assert_allclose(got, keras.activations.gelu(x, approximate), rtol=1.5e-3, atol=8e-4)
    assert "int8" in engine.precisions and not stats_of(tmp_path / "model_trt")[0].fallbacks


def test_int8_leaves_out_the_projection_after_attention(tmp_path):
    text.bert(layers=1, width=32, heads=2, vocabulary=50).export(tmp_path / "model", verbose=False)
    report = convert_and_compare(tmp_path / "model", [text.tokens(2, 9, 50)], precision="int8", tolerance=0.15)
    [engine] = report.signatures[DEFAULT].engines
    assert len(engine.precisions["int8"]) == 4
    assert any(note.startswith("1 layer(s) are not in int8: after attention") for note in engine.notes)
