"""Random graphs against TensorFlow. TFTRT_DYN_FUZZ_GRAPHS says how many, and TFTRT_DYN_FUZZ_FIRST the first seed."""

import os
import re

import numpy as np
import pytest

from tests.fuzz.graphs import TOLERANCE, RandomGraph
from tftrt_dyn.errors import BuildError, ConversionError, Fallback
from tftrt_dyn.testing import check_converter

FIRST = int(os.environ.get("TFTRT_DYN_FUZZ_FIRST", 0))
COUNT = int(os.environ.get("TFTRT_DYN_FUZZ_GRAPHS", 40))
# The other modes build a plan for each shape.
MODES = ["dynamic_shape"] * 8 + ["explicit_batch", "implicit_batch"]


def compare(graph, mode):
    try:
        # Eager, as Grappler gets some graphs wrong.
        check_converter(graph.__call__, graph.feeds, mode, rtol=TOLERANCE, atol=TOLERANCE, oracle=graph.__call__)
    except BuildError as error:
        if not re.search("MyelinCheckException|Unexpected exception|Internal Error", str(error)):
            raise
        pytest.xfail(f"an internal check of TensorRT's compiler fails, so a node would stay in TensorFlow: {error}")
    except (AssertionError, ConversionError) as error:
        if "an unknown size merged with another" in str(error):
            pytest.xfail("it has a loop that docs/ops.md says stays in TensorFlow")
        if mode != "implicit_batch" or not re.search("implicit_batch|does not accept the shapes", str(error)):
            raise
        compare(graph, "dynamic_shape")  # The mode rightly refuses what mixes the batch, or needs a larger one.
    except Fallback as fallback:
        # Some of TensorRT's kernels reject empty tensors, and TensorFlow then answers.
        if not graph.has_empty_tensors or re.search("illegal|misaligned", str(fallback), re.IGNORECASE):
            raise


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_graph_matches_tensorflow(seed):
    mode = MODES[seed % len(MODES)]
    graph = RandomGraph(seed, feed_count=3 if mode == "dynamic_shape" else 2)
    print(f"TFTRT_DYN_FUZZ_FIRST={seed} TFTRT_DYN_FUZZ_GRAPHS=1, in {mode} mode:\n{graph}")  # Shown on failure.
    compare(graph, mode)


def test_a_seed_always_gives_the_same_graph():
    first, again, other = (RandomGraph(seed, 2) for seed in (7, 7, 8))
    assert str(first) == str(again) != str(other)
    np.testing.assert_array_equal(first.tensors[-1].arrays[0], again.tensors[-1].arrays[0])
