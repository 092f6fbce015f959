"""What people do with a converted model, and what a failed conversion leaves."""

import resource
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

import tftrt_dyn
from tests.runtime import tiny
from tests.runtime.tiny import check, counters, feed, load
from tests.support import DEFAULT

pytestmark = pytest.mark.usefixtures("running")


def check_both_ways(path):
    model = load(path)
    check(model, feed())
    check(model, feed(5))
    assert counters(path) == (1, {"out_of_range": 1})


def test_it_can_be_moved_and_made_read_only(converted):
    moved = converted.rename(converted.with_name("modèle à 100% {moved}"))
    before, paths = tiny.contents(moved), [moved, *moved.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        check_both_ways(moved)
        tftrt_dyn.wait_until_idle()
        assert tiny.contents(moved) == before
    finally:
        for path in paths:
            path.chmod(0o755)


def test_it_loads_from_a_relative_path(converted, monkeypatch):
    monkeypatch.chdir(converted.parent)
    model = load(converted.name)
    check(model, feed())
    assert counters(converted) == (1, {})


def test_it_runs_inside_another_function(converted):
    model = load(converted)

    @tf.function(input_signature=[tf.TensorSpec([None, None, tiny.WIDTH])], autograph=False)
    def both_signs(x):
        return model.signatures[DEFAULT](x=x)["y"] + 2 * model.signatures[DEFAULT](x=-x)["y"]

    for x in (feed(), feed(5)):
        np.testing.assert_array_equal(both_signs(x), tiny.answer(x) + 2 * tiny.answer(-x))
    assert counters(converted) == (2, {"out_of_range": 2})


def test_saved_again_it_still_runs_engines_and_is_not_converted_twice(converted, tmp_path):
    model, again = load(converted), tmp_path / "again"
    tf.saved_model.save(model, str(again), model.signatures)
    for path in (converted, again):
        with pytest.raises(tftrt_dyn.ConversionError, match="already converted"):
            tiny.convert(path, tmp_path / "twice")
    converted.rename(tmp_path / "gone")
    check_both_ways(again)
    assert not (tmp_path / "twice").exists()


def test_a_keras_export_keeps_its_signatures_and_serve_runs_the_engine(tmp_path):
    original = keras.Sequential([keras.Input([4], name="x"), keras.layers.Dense(3, "relu", kernel_initializer="ones")])
    original.export(tmp_path / "source", verbose=False)
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    path = tiny.convert(tmp_path / "source", tmp_path / "out", samples=[x])
    theirs, ours = (parse_saved_model(str(each)).meta_graphs[0].signature_def for each in (tmp_path / "source", path))
    assert dict(ours) == dict(theirs)
    model = load(path)
    assert model.serve(x).numpy().tolist() == [[6] * 3, [22] * 3]
    assert counters(path) == (1, {})


def test_a_full_disk_leaves_the_source_and_the_earlier_output_whole(source, converted, monkeypatch):
    before, limits = [tiny.contents(source), tiny.contents(converted.parent)], resource.getrlimit(resource.RLIMIT_FSIZE)
    write_model = tftrt_dyn.pipeline.write_model

    def with_little_room(*given):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            write_model(*given)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(tftrt_dyn.pipeline, "write_model", with_little_room)
    with pytest.raises(tftrt_dyn.ConversionError, match=r"Cannot write the output .* Nothing was changed"):
        tiny.convert(source, converted, overwrite=True)
    assert [tiny.contents(source), tiny.contents(converted.parent)] == before


KILLED = """
import os, signal, sys, tftrt_dyn.write
from tests.runtime import tiny
tftrt_dyn.write.rewrite = lambda *_: os.kill(os.getpid(), signal.SIGKILL)  # With the assets written.
tiny.convert(*sys.argv[1:], overwrite=True, verify=False)
"""


def test_a_killed_conversion_leaves_the_source_and_the_earlier_output_whole(source, converted):
    before = [tiny.contents(source), tiny.contents(converted)]
    done = tiny.python(KILLED, source, converted)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert [tiny.contents(source), tiny.contents(converted)] == before
