import json
import shutil

import numpy as np
import pytest

from tests.fixtures.make_format import SCALES, archive
from tests.runtime import tiny
from tests.support import call
from tftrt_dyn import ShapeRange
from tftrt_dyn.engine.manifest import FORMAT_VERSION, Plan, Profile, Recipe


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


@pytest.mark.parametrize(("stored", "places"), [({}, [0, 1, 3]), ({"exact_first": True}, [2, 3, 1])])
def test_profiles_are_found_in_the_order_of_either_format(stored, places):
    ranged = [Profile([ShapeRange([1], [4])], []), Profile([ShapeRange([5], [9])], [])]
    plan = Plan(Recipe([[None]]), ranged, [], False, exact_shapes=[[[2]], [[7]]], **stored)
    wanted = [plan.best_profile([[3]], 0), plan.best_profile([[6]], 1), plan.best_profile([[7]], 1)]
    assert list(map(plan.built_index, wanted)) == places
    assert [plan.built_profiles[at] for at in places] == [*ranged, Profile([ShapeRange([7])], [])]
