import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter

IMAGES = [normal(1, 9, 12, 4), normal(3, 14, 7, 4)]


def test_space_to_depth_and_back(mode):
    def function(x, ids):
        return tf.nn.space_to_depth(x, 3), tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(ids, 2)

    sizes = [(1, 6, 12, 8), (3, 12, 6, 8)]
    check_converter(function, [(normal(*size), integers(0, 99, *size)) for size in sizes], mode)


def test_space_to_depth_with_channels_first(mode):
    ops = (tf.nn.space_to_depth, tf.nn.depth_to_space)

    def oracle(x):
        return [tf.transpose(op(tf.transpose(x, [0, 2, 3, 1]), 2), [0, 3, 1, 2]) for op in ops]

    feeds = [normal(1, 8, 4, 6), normal(3, 8, 2, 4)]
    check_converter(lambda x: [op(x, 2, data_format="NCHW") for op in ops], feeds, mode, oracle=oracle)


def test_space_to_batch_and_back_with_computed_paddings(mode):
    def function(x):
        results = []
        for block in ([2, 3], [4], [1, 2, 2]):
            paddings, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1 : len(block) + 1], block)
            results.append(tf.space_to_batch(x, block, paddings))
            results.append(tf.batch_to_space(tf.nn.relu(results[-1]), block, crops))
        return results

    check_converter(function, IMAGES, mode, refused=mixes_batch(mode))


def test_square_blocks(mode):
    def function(x):
        y = tf.raw_ops.SpaceToBatch(input=x, paddings=[[1, 1], [0, 2]], block_size=2)
        return y, tf.raw_ops.BatchToSpace(input=y, crops=[[0, 1], [2, 1]], block_size=2)

    check_converter(function, [normal(1, 4, 6, 2), normal(3, 2, 8, 2)], mode, refused=mixes_batch(mode))


def test_block_shape_that_is_an_input_is_refused(mode):
    feeds = [(normal(1, 4, 2), np.int32([2]))]
    check_converter(lambda x, block: tf.space_to_batch(x, block, [[0, 0]]), feeds, mode, refused="must be a constant")


def test_image_patches(mode):
    def function(x):
        windows = [
            ((3, 2), (2, 3), (1, 1), "SAME"),
            ((2, 3), (1, 2), (3, 2), "VALID"),
            ((2, 2), (4, 1), (2, 2), "SAME"),
        ]
        return [tf.image.extract_patches(x, *([1, *pair, 1] for pair in pairs), pad) for *pairs, pad in windows]

    check_converter(function, IMAGES, mode)


def test_volume_patches(mode):
    def function(x):
        return [tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 2, 1, 3, 1], pad) for pad in ("SAME", "VALID")]

    check_converter(function, [integers(0, 99, 1, 5, 6, 7, 2), integers(0, 99, 3, 6, 5, 4, 2)], mode)


def dilated_depthwise(x):
    return tf.nn.depthwise_conv2d(x, normal(3, 2, 4, 2), [1] * 4, "SAME", dilations=[2, 3])


def dilated_dense(x):
    def convolve(y, *_):
        return tf.nn.conv2d(y, normal(3, 3, 4, 2), 1, "VALID")

    return tf.nn.with_space_to_batch(x, [3, 2], "VALID", convolve)


def dilated_along_one_axis(x):
    return tf.nn.convolution(x[:, 0], normal(3, 4, 2), padding="SAME", dilations=[4])


def dilated_along_three_axes(x):
    return tf.nn.convolution(x[..., None], normal(2, 3, 2, 1, 2), padding="SAME", dilations=[2, 2, 3])


@pytest.mark.parametrize(
    "function", [dilated_depthwise, dilated_dense, dilated_along_one_axis, dilated_along_three_axes]
)
def test_fuses_into_one_dilated_convolution(mode, function):
    checked = check_converter(function, IMAGES, mode, refused=mixes_batch(mode))
    assert "SpaceToBatchND" in {node.op for node in checked.graph}
    if checked.engine:
        [layer] = checked.layers("CONVOLUTION")
        assert max(layer.dilation_nd) > 1
        assert layer.padding_mode.name == "EXPLICIT_ROUND_DOWN" and not checked.engine.assemblies[0].net.guards


def test_blocks_that_something_else_reads_are_not_fused():
    def function(x):
        y = tf.nn.conv2d(tf.space_to_batch(x, [2, 2], [[0, 0], [0, 0]]), normal(2, 2, 4, 2), 1, "VALID")
        return y, tf.batch_to_space(y, [2, 2], [[0, 0], [0, 0]])

    [layer] = check_converter(function, [normal(1, 4, 6, 4), normal(2, 8, 4, 4)]).layers("CONVOLUTION")
    assert max(layer.dilation_nd) == 1


def test_fused_crops_may_exceed_the_paddings():
    def function(x):
        y = tf.nn.conv2d(tf.space_to_batch(x, [2, 2], [[1, 1], [0, 0]]), normal(2, 2, 4, 2), 1, "VALID")
        return tf.batch_to_space(y, [2, 2], [[2, 0], [0, 1]])

    [layer] = check_converter(function, [normal(1, 4, 6, 4), normal(2, 8, 4, 4)]).layers("CONVOLUTION")
    assert max(layer.dilation_nd) == 2


def test_fuses_with_channels_first():
    def function(x):
        return tf.nn.depthwise_conv2d(x, normal(3, 2, 4, 2), [1] * 4, "SAME", "NCHW", dilations=[2, 3])

    def oracle(x):
        return tf.transpose(dilated_depthwise(tf.transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2])

    checked = check_converter(function, [x.transpose(0, 3, 1, 2) for x in IMAGES], oracle=oracle)
    assert [tuple(layer.dilation_nd) for layer in checked.layers("CONVOLUTION")] == [(2, 3)]
