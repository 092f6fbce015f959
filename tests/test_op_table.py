from pathlib import Path

import tensorflow as tf

from tftrt_dyn.graph import ops
from tftrt_dyn.network.registry import converters
from tftrt_dyn.op_table import op_table


def test_the_page_is_current():
    page = Path(__file__).parents[1] / "docs/ops.md"
    assert page.read_text() == op_table(), "run: python -m tftrt_dyn.op_table > docs/ops.md"


def test_every_converter_is_for_an_op_that_tensorflow_has():
    real = [op for op in converters() if not op.startswith(ops.FUSED_PREFIX)]
    if not tf.test.is_built_with_cuda():
        real.remove("_CopyFromHostToGpu")
    assert len(real) >= 220
    assert [ops.op_def(op).name for op in real] == real
