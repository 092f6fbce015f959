import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn as keras_rnn

from benchmarks.models.recurrent import tagger
from benchmarks.models.text import tokens
from tests import cases
from tests.converters.data import normal
from tests.support import DEFAULT, convert_and_compare, save

WEIGHTS = normal(6, 6) / 3


@pytest.mark.parametrize(
    "size", [pytest.param({"layers": 1, "units": 8}, id="tiny"), pytest.param({}, id="full", marks=pytest.mark.slow)]
)
def test_bidirectional_lstm_tagger(size, tmp_path, monkeypatch):
    monkeypatch.setattr(keras_rnn, "_is_gpu_available", lambda: False)  # The original must run on the CPU.
    model, feeds = tagger(**size), [{"ids": tokens(*shape)["ids"]} for shape in [(1, 40), (4, 19), (2, 1)]]
    tags = np.asarray(model(feeds[1]["ids"])["tags"])
    assert np.abs(tags[0, 0] - tags[1, 0]).max() > 0.02 * np.ptp(tags)
    model.export(tmp_path / "tagger", verbose=False)
    convert_and_compare(tmp_path / "tagger", feeds)


def split(report):
    """Why the loop or branch stayed in TensorFlow, and the ops that became engines."""
    signature = report.signatures[DEFAULT]
    [reason] = [native.reason for native in signature.native_ops if native.op.endswith(("While", "If"))]
    return reason, {op for engine in signature.engines for op in engine.ops}


def test_the_body_of_a_loop_with_a_growing_state_runs_as_an_engine(tmp_path):
    case = cases.export("while_growing_state", tmp_path / "model")
    reason, converted = split(convert_and_compare(tmp_path / "model", case.feeds, engines=None, whole=False))
    assert "must keep its shape" in reason
    assert {"MatMul", "Tanh"} <= converted


def test_engines_run_around_what_a_mapped_function_leaves_to_tensorflow(tmp_path):
    def row(x):
        return tf.nn.softmax(tf.math.digamma(tf.exp(tf.tanh(x @ WEIGHTS))) @ WEIGHTS)

    path = save(lambda x: {"y": tf.map_fn(row, x)}, tmp_path / "model", x=tf.TensorSpec([None, None, 6]))
    feeds = [{"x": normal(*shape, 6)} for shape in [(3, 2), (1, 5)]]
    reason, converted = split(convert_and_compare(path, feeds, engines=None, whole=False))
    assert "its body has Digamma" in reason
    assert {"MatMul", "Exp", "Softmax"} <= converted


def test_the_branches_of_a_conditional_that_stays_run_as_engines(tmp_path):
    def function(x):
        def special():
            return tf.math.digamma(tf.exp(tf.tanh(x @ WEIGHTS)))

        return {"y": tf.cond(tf.reduce_sum(x) > 0, special, lambda: tf.nn.softmax(x @ WEIGHTS))}

    path = save(function, tmp_path / "model", x=tf.TensorSpec([None, 6]))
    feeds = [{"x": normal(3, 6) + 2}, {"x": normal(2, 6) - 2}]
    reason, converted = split(convert_and_compare(path, feeds, engines=None, whole=False))
    assert "its body has Digamma" in reason
    assert {"Tanh", "Softmax"} <= converted
