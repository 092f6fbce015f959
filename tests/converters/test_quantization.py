import itertools

import numpy as np
import tensorflow as tf

from tests.converters.data import mixes_batch, normal
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
FEEDS = [normal(1, 40, 3) * 2, normal(3, 9, 3) * 2]
LOW, HIGH = np.float32([-1.3, 0, 0.4]), np.float32([2.1, 0, 3])


def test_fake_quant(mode):
    def function(x):
        ranges = [(-1.3, 2.1), (0.4, 3), (-3, -0.2)]
        return [
            [raw.FakeQuantWithMinMaxArgs(inputs=x, min=low, max=high) for low, high in ranges],
            raw.FakeQuantWithMinMaxVars(inputs=x, min=-1.0, max=1.0, num_bits=3),
            raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=0.0),
            raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=LOW, max=HIGH, num_bits=4, narrow_range=True),
        ]

    check_converter(function, FEEDS, mode)


def test_ranges_given_at_run_time(mode):
    def function(x, low, high):
        return raw.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high), raw.QuantizeAndDequantizeV4(
            input=x, input_min=low, input_max=high, range_given=True
        )

    feeds = [(x, *np.float32(ends)) for x, ends in zip(FEEDS, [(-1.3, 2.1), (0, 0)], strict=True)]
    check_converter(function, feeds, mode, falls_back=[(FEEDS[0], np.float32(1), np.float32(-1))])


def test_quantize_and_dequantize_in_a_given_range(mode):
    def function(x):
        given = {"input": x, "range_given": True}
        flags = itertools.product([False, True], repeat=2)
        return [
            [
                raw.QuantizeAndDequantizeV2(**given, input_min=-2.3, input_max=1.1, signed_input=a, narrow_range=b)
                for a, b in flags
            ],
            raw.QuantizeAndDequantizeV3(**given, input_min=LOW, input_max=HIGH, num_bits=4, axis=2),
        ]

    check_converter(function, FEEDS, mode)


def test_ties_follow_the_round_mode(mode):
    def function(x):
        given = {"input": x, "input_min": -128.0, "input_max": 127.0, "range_given": True}
        rounded = [raw.QuantizeAndDequantizeV2(**given, round_mode=kind) for kind in ("HALF_UP", "HALF_TO_EVEN")]
        return rounded, raw.FakeQuantWithMinMaxArgs(inputs=x, min=-127.5, max=127.5)

    check_converter(function, [np.arange(-300, 300, dtype=np.float32).reshape(2, -1) / 2], mode, rtol=0, atol=0)


def test_quantize_and_dequantize_in_the_data_s_range(mode):
    def function(x):
        ends = {-1: 0.0, 2: LOW}
        return [raw.QuantizeAndDequantizeV4(input=x, input_min=end, input_max=end, axis=at) for at, end in ends.items()]

    check_converter(function, [*FEEDS, FEEDS[0] * 0], mode, refused=mixes_batch(mode))


def test_quantised_weights_fold_on_the_host(mode):
    def function(x):
        first = raw.FakeQuantWithMinMaxVarsPerChannel(inputs=normal(3, 3), min=LOW, max=HIGH)
        return x @ first @ raw.QuantizeAndDequantizeV2(input=normal(3, 4), input_min=0.0, input_max=0.0)

    checked = check_converter(function, FEEDS, mode, rtol=2e-3, atol=2e-2)  # The products may use TF32.
    assert not checked.layers("ELEMENTWISE") + checked.layers("UNARY")
