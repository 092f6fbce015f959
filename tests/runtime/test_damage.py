import dataclasses
import json
import re
from unittest import mock

import pytest
import tensorflow as tf

from tests.runtime import tiny
from tests.runtime.tiny import asset, check, counters, feed, load
from tftrt_dyn.engine import backend
from tftrt_dyn.engine.manifest import Asset, EngineEntry
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import cuda, loaded_plan

pytestmark = pytest.mark.usefixtures("running")


def alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "altered": alter,
}


def entry_of(path):
    (data,) = json.loads(asset(path, "manifest.json").read_text())["engines"].values()
    return EngineEntry.from_json(data)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["plan", "bucketed", "manifest.json"])
def test_tensorflow_answers_for_a_damaged_plan_or_manifest(converted, suffix, damage, caplog):
    file = asset(converted, suffix)
    DAMAGE[damage](file)
    model = load(converted)
    check(model, feed())
    check(model, feed(1))
    assert counters(converted) == (0, {"damaged": 2})
    assert caplog.text.count(file.name) == 1


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_segment_costs_no_answer(converted, damage):
    DAMAGE[damage](asset(converted, "segment.json"))
    model = load(converted)
    check(model, feed())
    assert counters(converted) == ((1, {}) if cuda.device_count() else (0, {"damaged": 1}))


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_weights_are_an_error_where_they_are_needed(converted, damage):
    DAMAGE[damage](asset(converted, "weights"))
    model = load(converted)
    if cuda.device_count():
        check(model, feed())
    with pytest.raises(tf.errors.DataLossError, match=r"\.weights"):
        check(model, feed(5))


def test_strict_calls_damage_data_loss(converted, strict):
    alter(asset(converted, "plan"))
    with pytest.raises(tf.errors.DataLossError, match="does not match its checksum"):
        check(load(converted), feed())


@pytest.mark.parametrize("change", [{"backend_version": "0.9"}, {"target": "sm_10"}, {"backend": "other"}])
def test_a_plan_from_elsewhere_is_never_deserialised(pristine, change):
    entry = dataclasses.replace(entry_of(pristine), **change)
    with pytest.raises(Fallback, match=r"built by .* Convert the model again") as raised:
        loaded_plan.LoadedPlan(entry, entry.plans[0], b"", 0)
    assert raised.value.reason == "stale"


@pytest.mark.gpu
def test_tensorflow_answers_after_tensorrt_is_upgraded(converted, monkeypatch):
    monkeypatch.setattr(backend.get(), "version", "99.0")
    model = load(converted)
    check(model, feed())
    assert counters(converted) == (0, {"stale": 1})


def test_host_code_is_forbidden_before_a_plan_is_read(pristine, monkeypatch):
    entry, runtime, allowed = entry_of(pristine), mock.Mock(engine_host_code_allowed=True), []
    runtime.deserialize_cuda_engine = lambda _: allowed.append(runtime.engine_host_code_allowed)
    monkeypatch.setattr(backend.get().trt, "Runtime", lambda _: runtime)
    with pytest.raises(Fallback):
        loaded_plan.LoadedPlan(entry, entry.plans[0], b"", 0)
    assert allowed == [False]


def test_a_newer_format_says_to_upgrade(converted, caplog):
    asset(converted, "manifest.json").write_text('{"format_version": 99}')
    model = load(converted)
    check(model, feed())
    assert counters(converted) == (0, {"newer_format": 1})
    assert "format version 99" in caplog.text and "Upgrade tftrt_dyn" in caplog.text


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": "1"}', '{"format_version": 1, "engines": {}}'])
def test_a_manifest_of_the_wrong_form_is_damage(converted, text):
    asset(converted, "manifest.json").write_text(text)
    model = load(converted)
    check(model, feed())
    assert counters(converted) == (0, {"damaged": 1})


def test_an_asset_cannot_lie_outside_the_model(tmp_path):
    (tmp_path / "assets").mkdir()
    outside = tmp_path / "tftrt_dyn_outside.plan"
    outside.write_bytes(b"plan")
    for name in (str(outside), f"../{outside.name}", f"tftrt_dyn_x/../../{outside.name}", "vocabulary.txt"):
        with pytest.raises(Fallback, match="not the name of one of the model's own assets"):
            Asset(name, Asset.of(b"plan", "plan").sha256).read(tmp_path / "assets")


def test_nothing_is_unpickled():
    sources = list((tiny.ROOT / "tftrt_dyn").rglob("*.py"))
    pattern = re.compile(r"(import|from) (pickle|marshal|shelve|dill|cloudpickle)\b|allow_pickle=True")
    assert sources and not [path for path in sources if pattern.search(path.read_text())]
