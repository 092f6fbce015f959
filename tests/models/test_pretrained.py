import os

import numpy as np
import pytest
import tensorflow as tf

from tests.support import call, convert_and_compare, engines_running, stats_of

pytestmark = pytest.mark.slow

# Photographs that scikit-image ships, with the ImageNet classes that are right for them.
PHOTOGRAPHS = {"chelsea": {281, 282, 285}, "coffee": {967, 968}, "astronaut": set(), "rocket": set()}
SENTENCES = {
    "A warm, funny and beautifully acted film.": 1,
    "The plot makes no sense, and I wanted to leave after twenty minutes.": 0,
    "Superb!": 1,
    "Despite a promising start and a fine cast, it ends up as a tedious mess that wastes everybody's time.": 0,
}


@pytest.fixture
def pretrained():
    pytest.importorskip("safetensors")
    from benchmarks.models import pretrained

    return pretrained


def logits_of_both(path, feeds):
    """TensorFlow's and the engine's, for each feed."""
    with tf.device("/CPU:0"):
        original = tf.saved_model.load(str(path))
        wanted = [call(original, feed)["logits"] for feed in feeds]
    converted = tf.saved_model.load(f"{path}_trt")
    with engines_running():
        got = [call(converted, feed)["logits"] for feed in feeds]
    assert [(each.engine_calls, each.fallbacks) for each in stats_of(f"{path}_trt")] == [(len(feeds), {})]
    return np.concatenate(wanted), np.concatenate(got)


def test_resnet18_gives_tensorflows_top_5(pretrained, tmp_path):
    data = pytest.importorskip("skimage.data")
    photographs = [getattr(data, name)() for name in PHOTOGRAPHS]
    with tf.device("/CPU:0"):
        feeds = [
            {"image": np.stack([tf.image.resize(each, size, antialias=True) for each in photographs])}
            for size in [(224, 224), (161, 240), (288, 333)]
        ]
    path = tmp_path / "resnet18"
    pretrained.resnet18(os.environ.get("TFTRT_DYN_RESNET18")).export(path, verbose=False)
    convert_and_compare(path, feeds)  # Without TF32, which swaps near ties in TensorFlow too.

    wanted, got = (np.argsort(-logits)[:, :5] for logits in logits_of_both(path, feeds))
    np.testing.assert_array_equal(got, wanted)
    for best, right in zip(got[:, 0], [*PHOTOGRAPHS.values()] * len(feeds), strict=True):
        assert best in right or not right


def test_distilbert_reads_the_sentiment_of_sentences(pretrained, tmp_path):
    pytest.importorskip("tokenizers", "1.0")
    sentences = list(SENTENCES)
    feeds = [pretrained.tokenize(sentences), *(pretrained.tokenize([each]) for each in sentences)]
    path = tmp_path / "distilbert"
    pretrained.distilbert().export(path, verbose=False)
    convert_and_compare(path, feeds)

    _, got = logits_of_both(path, feeds)
    assert got.argmax(1).tolist() == [*SENTENCES.values()] * 2
    # The mask makes padding count for nothing.
    np.testing.assert_allclose(got[: len(sentences)], got[len(sentences) :], atol=1e-2)
