import json
import shutil

import numpy as np
import pytest

from tests.fixtures.make_format import SCALES, archive
from tests.runtime import tiny
from tests.support import call
from tftrt_dyn.engine.manifest import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_model_of_each_format_opens_and_answers(version, running, tmp_path):
    shutil.unpack_archive(archive(version), tmp_path)
    assert json.loads(tiny.asset(tmp_path, "manifest.json").read_text())["format_version"] == version
    model = tiny.load(tmp_path)
    for rows in (2, 5):
        x = np.arange(rows, dtype=np.float32)[:, None] - 2
        np.testing.assert_array_equal(call(model, {"x": x})["y"], np.maximum(x * SCALES, 0) + 1)
    # On a GPU, its plan runs only with the TensorRT that built it.
    assert tiny.counters(tmp_path) in [(1, {"out_of_range": 1}), (0, {"stale": 1, "out_of_range": 1})]
