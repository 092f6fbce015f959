import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.runtime import tiny
from tests.runtime.tiny import asset, check, counters, feed, load
from tests.support import call, save, stats_of
from tftrt_dyn.engine import backend, built, verify
from tftrt_dyn.errors import BuildError
from tftrt_dyn.runtime import demand, disk_cache, plans

pytestmark = pytest.mark.usefixtures("cache", "running")


@pytest.fixture(scope="module")
def original(source):
    return tiny.convert(source, source.with_name("building"), build_at_runtime=True)


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def builds(monkeypatch):
    """The profiles of each plan that has been built."""
    seen, build_plan = [], built.build_plan
    monkeypatch.setattr(built, "build_plan", lambda *given: seen.append(given[1]) or build_plan(*given))
    return seen


def insist(model, *shape):
    for _ in range(plans.MISSES_BEFORE_BUILDING):
        check(model, feed(*shape))
    tftrt_dyn.wait_until_idle()


def test_a_damaged_plan_is_built_into_the_cache_where_a_later_load_finds_it(path, cache, builds):
    asset(path, "plan").write_bytes(b"")
    before = tiny.contents(path)
    for _ in range(2):
        model = load(path)
        check(model, feed())
        tftrt_dyn.wait_until_idle()
        check(model, feed(4, 8))
        assert counters(path) == (1, {"damaged": 1}) and stats_of(path)[0].runtime_plans == 1
        del model
        tiny.collect()
    assert len(builds) == 1 and any(cache.iterdir()) and tiny.contents(path) == before


@pytest.mark.gpu
def test_a_stale_plan_is_built_again(path, monkeypatch):
    monkeypatch.setattr(backend.get(), "version", "99.0")
    model = load(path)
    check(model, feed())
    tftrt_dyn.wait_until_idle()
    check(model, feed())
    assert counters(path) == (1, {"stale": 1})


def test_nothing_is_built_unless_the_model_allows_it(converted, builds):
    model = load(converted)
    insist(model, 5, 4)
    assert not builds and counters(converted) == (0, {"out_of_range": 3})


def test_shapes_that_keep_missing_get_a_plan_that_no_call_waits_for(path, monkeypatch):
    started, may_end, build_plan = threading.Event(), threading.Event(), built.build_plan
    monkeypatch.setattr(built, "build_plan", lambda *given: started.set() or (may_end.wait() and build_plan(*given)))
    model = load(path)
    try:
        for length in (9, 12, 16):
            assert not started.is_set()
            check(model, feed(2, length))
        assert started.wait(120)
        check(model, feed(2, 9))
        check(model, feed())
    finally:
        may_end.set()
    tftrt_dyn.wait_until_idle()
    check(model, feed(1, 13))
    with tf.device("/CPU:0"):
        check(model, feed(2, 16))
    assert counters(path) == (3, {"out_of_range": 4})


def test_implicit_batch_gets_other_sizes_and_keeps_its_chunks(source, tmp_path):
    options = {"mode": "implicit_batch", "max_batch_size": 3, "samples": [feed()], "build_at_runtime": True}
    path = tiny.convert(source, tmp_path / "out", **options)
    model = load(path)
    insist(model, 5, 6)
    for batch in (1, 7):
        check(model, feed(batch, 6))
    assert counters(path) == (2, {"out_of_range": 3})


def test_extra_plans_are_bounded_and_an_idle_one_gives_way(source, tmp_path, monkeypatch):
    options = {"mode": "explicit_batch", "samples": [feed()], "build_at_runtime": True, "max_runtime_plans": 1}
    path = tiny.convert(source, tmp_path / "out", **options)
    model = load(path)
    monkeypatch.setattr(plans, "IDLE_SECONDS", 1e9)
    insist(model, 1, 3)
    insist(model, 3, 3)
    check(model, feed(1, 3))
    check(model, feed(3, 3))
    assert counters(path) == (1, {"out_of_range": 7})

    monkeypatch.setattr(plans, "IDLE_SECONDS", 0)
    insist(model, 3, 3)
    monkeypatch.setattr(plans, "IDLE_SECONDS", 1e9)
    check(model, feed(3, 3))
    check(model, feed(1, 3))
    assert counters(path) == (2, {"out_of_range": 11}) and stats_of(path)[0].runtime_plans == 1


def test_the_values_of_a_size_input_get_a_plan(tmp_path):
    specs = {"x": tf.TensorSpec([1]), "size": tf.TensorSpec([2], tf.int32)}
    source = save(lambda x, size: {"y": tf.ones(size) + x}, tmp_path / "source", **specs)
    shapes = {"size": tftrt_dyn.ValueRange([1, 1], [2, 2], [4, 4])}
    path = tiny.convert(source, tmp_path / "out", shapes=shapes, build_at_runtime=True)
    model = load(path)
    for rows in (5, 6, 7, 8):
        np.testing.assert_array_equal(call(model, {"x": [1.0], "size": [rows, 3]})["y"], np.full((rows, 3), 2))
        tftrt_dyn.wait_until_idle()
    assert counters(path) == (1, {"out_of_range": 3})


def test_a_failed_build_is_not_tried_for_ever(path, monkeypatch, caplog):
    tried = []

    def refuse(assembly, profiles):
        tried.append(str(profiles[0].shapes[0]))
        raise BuildError("not today")

    monkeypatch.setattr(built, "build_plan", refuse)
    monkeypatch.setattr(demand, "MOST_FAILURES", 3)
    model = load(path)
    for shape in [(5, 4)] * 4 + [(2, 9)] * 3:
        insist(model, *shape)
    assert tried == ["[1..8, 1..4, 96]", "[5, 4, 96]", "[1..2, 1..16, 96]"]
    assert "not today" in caplog.text


def test_a_plan_that_disagrees_neither_serves_nor_is_kept(path, builds, monkeypatch, caplog):
    asset(path, "plan").unlink()
    monkeypatch.setattr(verify, "relative_error", lambda *_: 0.5)
    for _ in range(2):
        model = load(path)
        insist(model, 2, 4)
        insist(model, 2, 4)
        assert counters(path) == (0, {"damaged": 6})
        del model
        tiny.collect()
    assert len(builds) == 2 and "differs from TensorFlow by 0.5" in caplog.text


def test_with_a_damaged_segment_too_tensorflow_goes_on_answering(path, builds):
    asset(path, "plan").unlink()
    asset(path, "segment.json").unlink()
    model = load(path)
    insist(model, 2, 4)
    insist(model, 2, 4)
    assert not builds and counters(path) == (0, {"damaged": 6})


def test_each_thread_builds_with_its_own_builder():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: backend.get().builder).result() is not backend.get().builder


def test_the_cache_is_bounded_and_checks_what_it_reads(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 300)
    for key in "ab":
        disk_cache.write(key, key.encode() * 100)
    (cache / "notes.txt").write_bytes(bytes(1000))
    for file in cache.iterdir():
        os.utime(file, (0, 0))
    assert disk_cache.read("a") == b"a" * 100
    disk_cache.write("c", b"c" * 100)
    disk_cache.write("huge", bytes(1000))
    assert [bool(disk_cache.read(key)) for key in ("a", "b", "c", "huge")] == [True, False, True, False]
    assert (cache / "notes.txt").exists()
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert disk_cache.read("a") == b""


def test_a_cache_that_cannot_be_written_costs_no_engine(path, cache):
    cache.write_text("not a folder")
    model = load(path)
    insist(model, 5, 4)
    check(model, feed(5, 4))
    assert counters(path) == (1, {"out_of_range": 3})


def test_both_plans_of_a_pair_are_built_and_checked_where_they_decide(tmp_path):
    def function(boxes, scores):
        return {"kept": tf.image.non_max_suppression(boxes, scores * 2, 4)}

    def detections(count):
        rng = np.random.default_rng(count)
        corners = rng.random((count, 2), np.float32)
        return {"boxes": np.hstack([corners, corners + 0.5]), "scores": rng.permutation(count).astype(np.float32)}

    source = save(function, tmp_path / "source", boxes=tf.TensorSpec([None, 4]), scores=tf.TensorSpec([None]))
    path = tiny.convert(
        source, tmp_path / "out", mode="explicit_batch", samples=[detections(40)], build_at_runtime=True
    )
    files = list(path.glob("assets/*.plan"))
    for file in files:
        file.unlink()
    model = load(path)
    for count in (40, 40, 50, 50, 50, 50):
        np.testing.assert_array_equal(call(model, detections(count))["kept"], function(**detections(count))["kept"])
        tftrt_dyn.wait_until_idle()
    assert len(files) == 2 and counters(path) == (2, {"damaged": 1, "out_of_range": 3})


def test_a_new_plan_keeps_the_precision_and_the_tolerance_of_the_conversion(source, tmp_path, monkeypatch):
    options = {"precision": "fp16", "tolerance": 0.3, "samples": [feed()], "mode": "explicit_batch"}
    path = tiny.convert(source, tmp_path / "out", build_at_runtime=True, **options)
    recipes, build_plan = [], built.build_plan
    monkeypatch.setattr(built, "build_plan", lambda *given: recipes.append(given[0].recipe) or build_plan(*given))
    monkeypatch.setattr(verify, "relative_error", lambda *_: 0.2)
    model = load(path)
    insist(model, 1, 3)
    check(model, feed(1, 3))
    assert counters(path) == (1, {"out_of_range": 3}) and set(recipes[0].reduced.values()) == {"float16"}
