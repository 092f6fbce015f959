"""Bad input gets a short error that names the cause and the remedy, and nothing is lost or half written."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.support import DEFAULT, call, save
from tftrt_dyn import ConversionError, ShapeRange, ValueRange, pipeline

IMAGE = np.ones((1, 4, 4, 3), np.float32)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    scale, spec = tf.Variable([1.0, 2.0, 3.0]), tf.TensorSpec([None, None, None, 3])
    return save(lambda image: {"y": tf.tanh(image * scale + 1)}, tmp_path_factory.mktemp("bad") / "model", image=spec)


@pytest.fixture
def source(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(tmp_path):
    """Asserts that a conversion fails with all these words, and changes no file."""

    def check(source, *words, destination=tmp_path / "out", **options):
        before = contents(tmp_path)
        with pytest.raises(ConversionError) as caught:
            tftrt_dyn.convert(source, destination, **options)
        message = str(caught.value)
        assert [word for word in words if str(word) not in message] == [], message
        assert len(message.replace(str(tmp_path), "")) < 500 and "\n" not in message, message
        assert contents(tmp_path) == before

    return check


def test_no_saved_model_there(refused, tmp_path):
    refused(tmp_path / "nowhere", "does not exist", "saved_model.pb")
    refused(tf.Module(), "Module", "export_for_serving")
    (tmp_path / "empty").mkdir()
    refused(tmp_path / "empty", "no saved_model.pb")
    with pytest.raises(ConversionError, match=r"no saved_model\.pb"):
        tftrt_dyn.analyze(tmp_path / "empty")


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_keras_file(name, refused, tmp_path):
    (tmp_path / name).write_bytes(b"PK")
    refused(tmp_path / name, "Keras file", ".export(")


def test_the_parent_of_version_folders(refused, source, tmp_path):
    for version in ("9", "10"):
        shutil.copytree(source, tmp_path / "versions" / version)
    refused(tmp_path / "versions", tmp_path / "versions" / "10")


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("file", ["saved_model.pb", "variables/variables.index", "variables/variables.data-*"])
def test_a_truncated_model(file, share, refused, source):
    [path] = source.glob(file)
    os.truncate(path, int(min(path.stat().st_size, 10 if "data" in file else np.inf) * share))
    refused(source, "truncated", "again")


def test_missing_variables(refused, source):
    shutil.rmtree(source / "variables")
    refused(source, "variables", "again")


def test_a_model_without_signatures(refused, tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path / "bare"))
    refused(tmp_path / "bare", "no signatures", "signatures=")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"signatures": "predict"}, ["predict", DEFAULT]),
        ({"signatures": []}, [DEFAULT]),
        ({"samples": {"predict": [{"image": IMAGE}]}}, ["predict", DEFAULT]),
        ({"samples": [{"img": IMAGE}]}, ["img", "['image']"]),
        ({"samples": [IMAGE, IMAGE[0]]}, ["Sample 2", "rank 4", "batch axis"]),
        ({"samples": [IMAGE[..., :2]]}, ["[None, None, None, 3]", "[1, 4, 4, 2]"]),
        ({"samples": [(IMAGE, np.int32([7]))]}, ["2 tensors", "labels"]),
        ({"samples": [{"image": [[[["cat"] * 3]]]}]}, ["'image'", "float32"]),
        ({"samples": [{"image": None}]}, ["'image'"]),
        ({"samples": [{"image": IMAGE * 1j}]}, ["'image'", "complex64"]),
        ({"samples": "photos.npz"}, ["not a str"]),
        ({"samples": iter(())}, ["generator"]),
        ({"shapes": {"img": ShapeRange((1, 4, 4, 3))}}, ["img", "['image']"]),
        ({"shapes": {"image": ShapeRange((4, 4, 3))}}, ["rank 4", "batch axis"]),
        ({"shapes": {"image": ((1, 4, 4, 3), (1, 4, 4, 4))}}, ["[1, 4, 4, 4]"]),
        ({"shapes": {"image": {"min": (2, 4, 4, 3), "max": (1, 4, 4, 3)}}}, ["'image'", "min <= opt <= max"]),
        ({"shapes": {"image": (None, 4, 4, 3)}}, ["'image'", "whole numbers"]),
        ({"shapes": {"image": (-1, 4, 4, 3)}}, ["'image'", "from 0"]),
        ({"shapes": {"image": {"low": (1, 4, 4, 3)}}}, ["'image'", "min", "max"]),
        ({"shapes": {"image": ValueRange(1, max=5)}}, ["integer input"]),
        ({"shapes": "image:1x4x4x3"}, ["dict", "['image']"]),
        ({"precision": "fp8"}, ["fp8", "fp16"]),
        ({"precision": "int8"}, ["samples"]),
        ({"mode": "static"}, ["static", "explicit_batch"]),
        ({"min_segment_size": 0}, ["min_segment_size", "from 1"]),
        ({"tolerance": -1}, ["tolerance"]),
        ({"precison": "fp16"}, ["precison", "precision"]),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_bad_arguments(options, words, refused, source):
    refused(source, *words, **options)


def test_a_range_checks_itself():
    with pytest.raises(ConversionError, match="position 1 needs min <= opt <= max"):
        ShapeRange(min=(1, 9), max=(1, 8))
    with pytest.raises(ConversionError, match="same length"):
        ShapeRange(min=(1,), max=(1, 8))


def test_shapes_that_the_model_rejects(refused, tmp_path):
    source = save(lambda x: tf.tanh(tf.reshape(x, [-1, 4]) + 1), tmp_path / "source", x=tf.TensorSpec([None]))
    refused(source, "x [3]", "Reshape", "`shapes`", shapes={"x": ShapeRange(3)})


def test_destinations_that_are_never_replaced(refused, source, tmp_path):
    (tmp_path / "link").symlink_to(source)
    for destination in (source, source / "trt", tmp_path, tmp_path / "link"):
        refused(source, "never changed", destination=destination, overwrite=True)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "todo.txt").write_text("keep")
    for destination in (tmp_path / "notes", tmp_path / "notes" / "todo.txt"):
        refused(source, "not a SavedModel", destination=destination, overwrite=True)
    refused(source, "Cannot write", destination=tmp_path / "notes" / "todo.txt" / "out")
    refused(source, "path", "NoneType", destination=None)


def test_output_is_replaced_only_on_request_and_the_source_is_kept(refused, source, tmp_path):
    before, out = contents(source), tmp_path / "new" / "folders" / "out"
    tftrt_dyn.convert(source, out)
    refused(source, "overwrite=True", destination=out)
    refused(out, "already converted", "original")
    (out / "stale.txt").touch()
    tftrt_dyn.convert(source / "saved_model.pb", f"{out}/", overwrite=True)
    assert list(out.parent.iterdir()) == [out] and not (out / "stale.txt").exists()
    assert contents(source) == before
    answer = call(tf.saved_model.load(str(out)), {"image": IMAGE})["y"]
    np.testing.assert_allclose(answer, np.tanh(IMAGE * [1, 2, 3] + 1), atol=1e-5)


def test_a_failed_conversion_leaves_no_new_folders(refused, source, tmp_path):
    refused(source, "img", destination=tmp_path / "new" / "folders" / "out", samples=[{"img": IMAGE}])


def test_the_output_appears_whole_or_not_at_all(refused, source, tmp_path, monkeypatch):
    out = shutil.copytree(source, tmp_path / "out")
    before, write_model = contents(out), pipeline.write_model

    def fill_the_disk(*arguments):
        write_model(*arguments)
        assert contents(out) == before
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pipeline, "write_model", fill_the_disk)
    refused(source, "No space left", "Nothing was changed", overwrite=True)


def test_an_output_that_appears_meanwhile_is_kept(source, tmp_path):
    def samples():
        shutil.copytree(source, tmp_path / "out")
        yield IMAGE

    with pytest.raises(ConversionError, match="Nothing was changed"):
        tftrt_dyn.convert(source, tmp_path / "out", samples=samples())
    assert contents(tmp_path / "out") == contents(source)


def test_no_sample_values_are_stored(source, tmp_path):
    sample = np.random.default_rng(0).uniform(100, 200, (1, 4, 4, 3)).astype(np.float32)
    report = tftrt_dyn.convert(source, tmp_path / "out", samples=[sample], precision="fp16")
    stored = b"".join(filter(None, contents(tmp_path / "out").values())) + report.to_json().encode()
    assert report.signatures[DEFAULT].engines
    assert sample.ravel()[:2].tobytes() not in stored
    assert not [value for value in sample.flat if repr(float(value))[:9].encode() in stored]


def test_analyze_writes_nothing(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    assert tftrt_dyn.analyze(Path("source")).signatures[DEFAULT].engines
    assert contents(tmp_path) == before


@pytest.mark.parametrize("progress", [True, False])
def test_long_conversions_show_progress_on_stderr(progress, source, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pipeline, "_QUIET_SECONDS", -1)
    tftrt_dyn.convert(source, tmp_path / "out", progress=progress)
    printed = capsys.readouterr()
    assert not printed.out and ("Building engine 1 of 1" in printed.err) == progress
