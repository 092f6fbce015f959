"""The forms of `samples` and `shapes`, and the report. In explicit_batch mode, it shows each shape that was read."""

import collections
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.support import DEFAULT, convert_and_compare, save
from tftrt_dyn import ConversionError, ShapeRange, ValueRange, samples
from tftrt_dyn.graph.ir import Spec

ONE, THREE = np.ones((1, 2)), np.ones((3, 2))  # float64, for float32 inputs.
IDS = np.arange(5)  # int64, for an int32 input.
Pair = collections.namedtuple("Pair", ["ids", "x"])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, x, ids = tmp_path_factory.mktemp("samples"), tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.int32)
    module = tf.Module()
    module.one = tf.function(lambda x: {"y": tf.tanh(x * 2 + 1)}, input_signature=[x], autograph=False)
    module.two = tf.function(lambda x, ids: {"y": tf.gather(x * 2 + 1, ids)}, input_signature=[x, ids], autograph=False)
    signatures = {"one": module.one, "two": module.two}
    for name, saved in (signatures | {"both": signatures}).items():
        tf.saved_model.save(module, str(folder / name), saved)
    return folder


def shapes_read(path, key=DEFAULT, **arguments):
    [engine] = tftrt_dyn.analyze(path, mode="explicit_batch", **arguments).signatures[key].engines
    return [{name: allowed.max for name, allowed in profile.items()} for profile in engine.ranges]


def generate():
    yield from (ONE, THREE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [{"x": ONE}, {"x": THREE}],
        lambda: [ONE, THREE],
        lambda: (ONE, THREE),
        lambda: [(ONE,), [tf.constant(THREE)]],
        lambda: [ONE.tolist(), {"x": THREE.tolist()}],
        lambda: [ONE.astype(np.int64), tf.Variable(THREE)],
        lambda: {DEFAULT: [ONE, THREE]},
        generate,
        lambda: generate,
        lambda: itertools.cycle([ONE, THREE]),
        lambda: tf.data.Dataset.from_tensor_slices([1, 3]).map(lambda rows: {"x": tf.ones([rows, 2])}),
    ],
)
def test_forms_for_one_input(make, models):
    assert shapes_read(models / "one", samples=make()) == [{"x": (1, 2)}, {"x": (3, 2)}]


@pytest.mark.parametrize("given", [THREE, tf.constant(THREE), {"x": THREE}, {DEFAULT: THREE}, THREE.tolist()])
def test_a_single_feed(given, models):
    assert shapes_read(models / "one", samples=given) == [{"x": (3, 2)}]


@pytest.mark.parametrize(
    "make",
    [
        lambda: (THREE, IDS),
        lambda: [(THREE, IDS)],
        lambda: [[THREE.tolist(), IDS.tolist()]],
        lambda: {"ids": IDS, "x": THREE},
        lambda: [Pair(IDS, THREE)],
        lambda: tf.data.Dataset.from_tensors((THREE, IDS)).repeat(2),
    ],
)
def test_forms_for_two_inputs_follow_the_functions_arguments(make, models):
    assert shapes_read(models / "two", samples=make()) == [{"x": (3, 2), "ids": (5,)}]


def test_feeds_go_to_the_signatures_that_they_fit_or_name(models):
    for given in ([{"x": ONE}, {"x": THREE, "ids": IDS}], {"one": [ONE], "two": [(THREE, IDS)]}):
        assert shapes_read(models / "both", "one", samples=given) == [{"x": (1, 2)}]
        assert shapes_read(models / "both", "two", samples=given) == [{"x": (3, 2), "ids": (5,)}]
    assert list(tftrt_dyn.analyze(models / "both", signatures="two").signatures) == ["two"]


def test_values_are_cast_and_copied():
    def reuse_one_buffer(buffer):
        for buffer[:] in ([1, 2], [3, 4]):
            yield {"x": buffer, "ids": np.int64([7]), "text": ["é"]}

    inputs = {"x": Spec(tf.float32, (2,)), "ids": Spec(tf.int32, (1,)), "text": Spec(tf.string, (None,))}
    feeds = samples.read_samples(reuse_one_buffer(np.zeros(2, np.float32)), {DEFAULT: inputs})[DEFAULT]
    assert [feed["x"].tolist() for feed in feeds] == [[1, 2], [3, 4]]
    assert [array.dtype for array in feeds[0].values()] == [np.float32, np.int32, object]


@pytest.mark.parametrize("ids", [[2**40], [0.5], [np.nan]])
def test_integers_are_never_rounded_or_wrapped(ids, models):
    with pytest.raises(ConversionError, match=r"'ids' .* do not fit its type, int32"):
        tftrt_dyn.analyze(models / "two", samples=[(ONE, ids)])


@pytest.mark.parametrize(("dtype", "given"), [(tf.string, [1]), (tf.float32, [None]), (tf.float32, ["1.5"])])
def test_strings_and_numbers_do_not_stand_for_each_other(dtype, given):
    with pytest.raises(ConversionError, match=dtype.name):
        samples.read_feed({"x": given}, {"x": Spec(dtype, (None,))})


def test_reading_stops_at_the_limit_on_bytes(monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLE_BYTES", 20)
    assert len(samples.read_samples(itertools.repeat(ONE), {DEFAULT: {"x": Spec(tf.float32, None)}})[DEFAULT]) == 3


def test_a_model_converts_from_float64_samples(models):
    convert_and_compare(models / "two", [{"x": np.float32(THREE), "ids": np.int32([2, 0])}], samples=(THREE, IDS[:3]))


WIDE = ShapeRange((1, 2), (4, 2), (8, 2))


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"x": WIDE}, [WIDE]),
        (WIDE, [WIDE]),
        ({DEFAULT: {"x": WIDE}}, [WIDE]),
        ({"x": [[1, 2], [4, 2], [8, 2]]}, [WIDE]),
        ({"x": np.array([[1, 2], [4, 2], [8, 2]])}, [WIDE]),
        ({"x": {"min": (1, 2), "opt": (4, 2), "max": (8, 2)}}, [WIDE]),
        ({"x": ((1, 2), (8, 2))}, [ShapeRange((1, 2), (8, 2), (8, 2))]),
        ({"x": (tf.TensorShape([1, 2]), tf.TensorShape([8, 2]))}, [ShapeRange((1, 2), (8, 2), (8, 2))]),
        ({"x": (5, 2)}, [ShapeRange((5, 2))]),
        ({"x": tf.TensorShape([5, 2])}, [ShapeRange((5, 2))]),
        ([{"x": (64, 2)}, {"x": WIDE}], [ShapeRange((64, 2)), WIDE]),
    ],
)
def test_forms_of_shapes(given, wanted, models):
    assert tftrt_dyn.analyze(models / "one", shapes=given).signatures[DEFAULT].ranges == [{"x": it} for it in wanted]


def test_ranges_hold_the_samples_with_room_to_spare(models):
    [ranges] = tftrt_dyn.analyze(models / "two", samples=(THREE, IDS)).signatures[DEFAULT].ranges
    assert ranges["x"].opt == (3, 2) and all((rows, 2) in ranges["x"] for rows in (1, 6))
    assert all((count,) in ranges["ids"] for count in (1, 5, 10))


def test_a_value_range_bounds_a_size_input(tmp_path):
    specs = {"x": tf.TensorSpec([1, 4, 4, 1]), "size": tf.TensorSpec([2], tf.int32)}
    source = save(lambda x, size: {"y": tf.image.resize(x, size) + 1}, tmp_path / "source", **specs)
    allowed, x = ValueRange((2, 2), (8, 8), (16, 700)), np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
    feeds = [{"x": x, "size": np.int32(size)} for size in ((2, 2), (16, 700))]
    report = convert_and_compare(source, feeds, samples=None, shapes={"size": allowed})
    assert report.signatures[DEFAULT].ranges[0]["size"] == allowed
    with pytest.raises(ConversionError, match="one number for each"):
        tftrt_dyn.analyze(source, shapes={"size": ValueRange(2, max=9)})


def test_the_report_as_a_table_and_as_json(tmp_path):
    def model(x):
        y = tf.tanh(x * 2 + 1)
        return {"[bold]y": y, "text": tf.strings.as_string(y, name="words")}

    source = save(model, tmp_path / "source", x=tf.TensorSpec([None, 2]))
    report = tftrt_dyn.convert(source, tmp_path / "out", shapes=WIDE)
    table, data = str(report), json.loads(report.to_json())
    [engine], [native] = (data["signatures"][DEFAULT][part] for part in ("engines", "native_ops"))
    assert engine["ops"] == {"Mul": 1, "AddV2": 1, "Tanh": 1} and engine["plan_bytes"] > 0 and engine["error"] < 1e-4
    assert engine["ranges"] == [{"x": {"min": [1, 2], "opt": [4, 2], "max": [8, 2]}}]
    assert (native["op"], native["inputs"]) == ("AsString", ["engine_0"])
    for text in ("1 engine(s), 1 node(s)", "x [1..8, 2]", "[bold]y float32[?, 2]", engine["verified_on"], "AsString"):
        assert text in table
    assert "\x1b" not in table and max(map(len, table.splitlines())) <= 120
    assert "not measured" in str(tftrt_dyn.analyze(source))


def test_an_engine_serves_every_sample_when_their_least_sizes_do_not_fit_together(tmp_path):
    """Each sample has five elements or more, but 1 row of 3 does not."""
    source = save(lambda x: {"y": tf.sin(tf.reshape(x, [-1])[4]) * 2}, tmp_path / "m", x=tf.TensorSpec([None, None]))
    convert_and_compare(source, [{"x": np.ones(shape, np.float32)} for shape in [(1, 5), (1, 6), (5, 3)]], samples=True)
