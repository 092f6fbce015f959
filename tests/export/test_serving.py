import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests import cases
from tests.support import DEFAULT, assert_close, call, engines_running, save, stats_of
from tftrt_dyn import ConversionError, ShapeRange
from tftrt_dyn.export import versions
from tftrt_dyn.export.prediction_log import WARMUP_FILE

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4) + 100


def export(model, base, **options):
    return tftrt_dyn.export_for_serving(model, base, **{"min_segment_size": 1, "verify": False} | options)


def requests_of(exported):
    """(signature, feed) pairs, read with Serving's own protos."""
    protos = pytest.importorskip("tensorflow_serving.apis.prediction_log_pb2")
    found = []
    for record in tf.data.TFRecordDataset(str(exported.path / WARMUP_FILE)):
        request = protos.PredictionLog.FromString(record.numpy()).predict_log.request
        found.append((request.model_spec.signature_name, {k: tf.make_ndarray(v) for k, v in request.inputs.items()}))
    return found


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save(lambda x: {"y": tf.tanh(x) * 2.0}, tmp_path_factory.mktemp("source"), x=cases.spec(None, 4))


def test_versions_count_on_from_the_highest(source, tmp_path):
    (tmp_path / "009").mkdir()
    (tmp_path / "notes").mkdir()
    assert [export(source, tmp_path).version for _ in range(2)] == [10, 11]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["009", "10", "11", "notes"]


def test_racing_exports_get_a_version_each(tmp_path, monkeypatch):
    count, first_look, listing = 4, threading.local(), versions.versions
    together = threading.Barrier(count)

    def versions_seen_by_all(base):
        found = listing(base)
        if not hasattr(first_look, "done"):
            first_look.done = together.wait(30)
        return found

    def publish(number):
        folder = tmp_path / f".staged{number}"
        folder.mkdir()
        (folder / "saved_model.pb").write_text(str(number))
        return versions.publish_next(folder, tmp_path)

    monkeypatch.setattr(versions, "versions", versions_seen_by_all)
    with ThreadPoolExecutor(count) as pool:
        paths = list(pool.map(publish, range(count)))
    assert [(path / "saved_model.pb").read_text() for path in paths] == ["0", "1", "2", "3"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "3", "4"]


def test_keras_model(tmp_path):
    model = keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(3, "softmax")])
    exported = export(model, tmp_path, samples=[ROWS])
    loaded = tf.saved_model.load(exported)
    with engines_running():
        assert_close([call(loaded, {"x": ROWS / 100})], [{"output_0": model(ROWS / 100).numpy()}], 5e-3)
    assert [each.engine_calls for each in stats_of(exported.path)] == [1]
    assert [key for key, _ in requests_of(exported)] == ["serve", DEFAULT]


def test_module_with_and_without_signatures(tmp_path):
    module = tf.Module()
    with pytest.raises(ConversionError, match="no signature"):
        export(module, tmp_path)
    module.f = tf.function(lambda x: tf.tanh(x), input_signature=[cases.spec(None, 4)], autograph=False)
    assert list(export(module, tmp_path).report.signatures) == [DEFAULT]
    assert list(export(module, tmp_path, signatures={"mine": module.f}).report.signatures) == ["mine"]


def test_synthetic_requests_have_the_samples_shapes_and_not_their_values(source, tmp_path):
    exported = export(source, tmp_path, samples=(rows for rows in (ROWS, ROWS[:1], ROWS + 1)))
    assert not any(ROWS[0].tobytes() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert [(key, feed["x"].shape, feed["x"].dtype) for key, feed in requests_of(exported)] == [
        (DEFAULT, (1, 4), np.float32),
        (DEFAULT, (3, 4), np.float32),
    ]


def test_each_profile_is_warmed_without_samples(source, tmp_path):
    shapes = [{"x": ShapeRange((1, 4), (2, 4), (4, 4))}, {"x": ShapeRange((5, 4), (600, 4), (900, 4))}]
    assert [feed["x"].shape for _, feed in requests_of(export(source, tmp_path, shapes=shapes))] == [(2, 4), (600, 4)]


@pytest.mark.parametrize("name", ["resize_size_input", "vocabulary_asset", "tf1_saved_model", "crop_and_resize"])
def test_synthetic_requests_run_on_the_engines(name, tmp_path):
    feeds = cases.export(name, tmp_path / "model").feeds[DEFAULT][2:]
    exported = export(tmp_path / "model", tmp_path / "served", samples=feeds)
    requests, loaded = requests_of(exported), tf.saved_model.load(exported)
    assert {str(sorted((k, v.shape) for k, v in feed.items())) for _, feed in requests} == {
        str(sorted((k, v.shape) for k, v in feed.items())) for feed in feeds
    }
    with engines_running():
        for key, feed in requests:
            call(loaded, feed, key)
    counters = stats_of(exported.path)
    assert counters and all((each.engine_calls, each.fallbacks) == (len(requests), {}) for each in counters)


def test_synthetic_requests_that_fail_are_left_out(tmp_path, caplog):
    def decode(data):
        return {"y": tf.cast(tf.io.decode_png(data, 3), tf.float32) * 2.0}

    save(decode, tmp_path / "model", data=cases.spec(dtype=tf.string))
    assert not (export(tmp_path / "model", tmp_path / "served").path / WARMUP_FILE).exists()
    assert "Pass real ones as `warmup`" in caplog.text
    with pytest.raises(ConversionError, match="request 1 fails in 'serving_default'"):
        export(tmp_path / "model", tmp_path / "served", warmup=[b"not a picture"])
    png = tf.io.encode_png(np.zeros((2, 2, 3), np.uint8)).numpy()
    [(_, feed)] = requests_of(export(tmp_path / "model", tmp_path / "served", warmup=[png]))
    assert feed["data"].item() == png


def test_warm_up_leaves_state_alone(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(np.zeros(4, np.float32))
    signatures = {
        "read": cases.trace(lambda x: {"y": tf.tanh(x) + module.total}, x=cases.spec(None, 4)),
        "add": cases.trace(lambda x: {"y": module.total.assign_add(tf.reduce_sum(x, 0))}, x=cases.spec(None, 4)),
    }
    for warmup, keys in [(None, ["read"]), ([ROWS], ["read"]), ({"add": [ROWS]}, ["add"])]:
        assert [key for key, _ in requests_of(export(module, tmp_path, signatures=signatures, warmup=warmup))] == keys


def test_warm_up_leaves_a_tf1_counter_alone(tmp_path):
    v1 = tf.compat.v1
    tf.zeros(1)  # If TensorFlow first starts inside a Graph, it places strictly for the rest of the process.
    with tf.Graph().as_default(), v1.Session() as session:
        x, calls = v1.placeholder(tf.float32, [None, 4]), v1.Variable(0.0, use_resource=False)
        y = tf.tanh(x) + v1.assign_add(calls, 1.0)
        session.run(calls.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    assert not (export(tmp_path / "model", tmp_path / "served").path / WARMUP_FILE).exists()


def test_the_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/serving_export.py"))
    assert "Versions: ['1', '2']" in capsys.readouterr().out


def test_real_requests_are_stored_exactly(source, tmp_path):
    [(key, feed)] = requests_of(export(source, tmp_path, warmup=[{"x": ROWS}]))
    assert key == DEFAULT and np.array_equal(feed["x"], ROWS)


def test_the_sources_own_requests_stay_unless_declined(tmp_path):
    own = save(lambda x: {"y": tf.tanh(x)}, tmp_path / "1", x=cases.spec(None, 4)) / WARMUP_FILE
    own.parent.mkdir()
    own.write_bytes(b"own")
    assert (export(tmp_path / "1", tmp_path).path / WARMUP_FILE).read_bytes() == b"own"
    assert not (export(tmp_path / "1", tmp_path, warmup=False).path / WARMUP_FILE).exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warmup": [ROWS] * 1001}, "more than the 1000 requests"),
        ({"warmup": [ROWS.T]}, r"In `warmup`.*takes the shape"),
        ({"precison": "fp16"}, "no option 'precison'"),
        ({"signatures": {DEFAULT: print}}, "names of its signatures"),
    ],
)
def test_bad_arguments_leave_nothing(source, tmp_path, options, message):
    with pytest.raises(ConversionError, match=message):
        export(source, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_bad_places_are_refused(source, tmp_path):
    (tmp_path / "saved_model.pb").touch()
    for base, message in {source / "in": "never changed", tmp_path: "holds the versions", "gs://a/b": "local"}.items():
        with pytest.raises(ConversionError, match=message):
            export(source, base)
    with pytest.raises(ConversionError, match="got a list"):
        export([], tmp_path / "served")
