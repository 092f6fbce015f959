import numpy as np
import pytest

from benchmarks.models import text
from benchmarks.models.vision import images
from benchmarks.models.vit import vit
from tests.support import convert_and_compare, with_tf32

TINY = {"layers": 2, "width": 32, "heads": 4}
sizes = pytest.mark.parametrize(
    "size", [pytest.param(TINY, id="tiny"), pytest.param({}, id="full", marks=pytest.mark.slow)]
)


def check(model, feeds, path):
    # A model that ignored its input would match whatever the engine did with it.
    [rows] = model(feeds[1] if len(feeds[1]) > 1 else next(iter(feeds[1].values()))).values()
    assert np.abs(rows[0] - rows[1]).max() > 0.02 * np.ptp(rows)
    model.export(path, verbose=False)
    convert_and_compare(path, feeds, **with_tf32(1e-4))


@sizes
def test_vit(size, tmp_path):
    feeds = [{"image": images(*shape)} for shape in [(1, 224, 224), (3, 64, 96), (2, 100, 17)]]
    check(vit(**size), feeds, tmp_path / "vit")


@sizes
def test_bert(size, tmp_path):
    feeds = [text.tokens(*shape) for shape in [(1, 128), (4, 19), (2, 1)]]
    check(text.bert(**size), feeds, tmp_path / "bert")


@sizes
def test_causal_decoder(size, tmp_path):
    feeds = [{"ids": text.tokens(*shape)["ids"]} for shape in [(1, 128), (4, 19), (2, 1)]]
    check(text.decoder(**size), feeds, tmp_path / "decoder")
