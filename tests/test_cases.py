"""The models of tests/cases.py, each through `convert` and `tf.saved_model.load`."""

import pytest
import tensorflow as tf

import tftrt_dyn
from tests import cases
from tests.support import assert_close, call, convert_and_compare, stats_of
from tftrt_dyn.runtime import cuda

SPLIT = {"vocabulary_asset", "mutable_state", "tf1_saved_model", "while_growing_state"}


@pytest.mark.parametrize("name", cases.CASES)
def test_case_matches_tensorflow(name, tmp_path):
    case = cases.export(name, tmp_path / "model")
    whole = name not in SPLIT
    convert_and_compare(tmp_path / "model", case.feeds, engines=1 if whole else None, whole=whole)


@pytest.mark.parametrize("name", ["shape_sweep", "resize_size_input", "keras_export_cnn", *sorted(SPLIT)])
def test_case_needs_no_samples(name, tmp_path):
    case = cases.export(name, tmp_path / "model")
    convert_and_compare(tmp_path / "model", case.feeds, engines=None, whole=name not in SPLIT, samples=None)


@pytest.mark.parametrize("name", ["fp16_layer_norm", "fp16_attention_mask"])
@pytest.mark.parametrize("with_samples", [True, None])
def test_case_in_fp16(name, with_samples, tmp_path):
    case = cases.export(name, tmp_path / "model")
    report = convert_and_compare(tmp_path / "model", case.feeds, precision="fp16", tolerance=0.02, samples=with_samples)
    [engine] = report.signatures[cases.DEFAULT].engines
    assert list(engine.precisions) == ["float16"]


@pytest.mark.parametrize("name", ["several_signatures", "keras_masked_rnn", "empty_selection", *sorted(SPLIT)])
def test_case_answers_without_its_plans(name, tmp_path):
    case = cases.export(name, tmp_path / "model")
    tftrt_dyn.convert(tmp_path / "model", tmp_path / "trt", min_segment_size=1, verify=False)
    for plan in (tmp_path / "trt/assets").glob("*.plan"):
        plan.unlink()
    original, converted = (tf.saved_model.load(str(tmp_path / folder)) for folder in ("model", "trt"))
    for key, feeds in case.feeds.items():
        assert_close(*([call(model, feed, key) for feed in feeds] for model in (converted, original)), 5e-3)
    counters = stats_of(tmp_path / "trt")
    assert counters and not any(each.engine_calls for each in counters)
    assert all(("damaged" if cuda.device_count() else "no_gpu") in each.fallbacks for each in counters)
