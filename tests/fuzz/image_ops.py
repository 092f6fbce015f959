"""Convolutions, pooling and resizing."""

import tensorflow as tf

from tests.fuzz.registry import FLOAT32, Kind, op

PADDINGS = ("SAME", "VALID")


@op("image", FLOAT32, Kind.TOUCHY_ROUNDS)
def convolution(d, x, y):
    x, channels = d.images(x)
    kernel, stride = d.array(x.dtype, d.randint(1, 3), d.randint(1, 3), channels, 2), d.randint(1, 2)
    if d.flag():
        return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")
    return tf.nn.conv2d(x, kernel, [stride, d.randint(1, 2)], d.choice(["SAME", [[0, 0], [1, 1], [2, 0], [0, 0]]]))


@op("image", FLOAT32, Kind.TOUCHY_ROUNDS)
def transposed_convolution(d, x, y):
    x, channels = d.images(x)
    batch, height, width, _ = tf.unstack(tf.shape(x))
    kernel = d.array(x.dtype, d.randint(1, 3), d.randint(1, 3), 2, channels)
    return tf.nn.conv2d_transpose(x, kernel, [batch, 2 * height - d.flag(), 2 * width, 2], 2, "SAME")


@op("image", FLOAT32, Kind.ROUNDS)
def pool(d, x, y):
    window, strides = ([d.randint(1, 3), d.randint(1, 2)] for _ in range(2))
    padding = d.choice(PADDINGS)
    d.need(padding == "SAME" or (d.least(1) >= window[0] and d.least(2) >= window[1]))
    return d.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])(d.images(x)[0], window, strides, padding)


@op("image", (*FLOAT32, "uint8"), Kind.ROUNDS)
def resize(d, x, y):
    x, _ = d.images(x)
    size = d.choice([d.integers(1, 9, 2), tf.shape(x)[1:3] * 2, tf.shape(x)[1:3] // 2 + 1])
    corners, half_pixel = d.choice([(False, False), (True, False), (False, True)])
    function = d.choice([tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor])
    return function(images=x, size=size, align_corners=corners, half_pixel_centers=half_pixel)


@op("image", FLOAT32, Kind.TOUCHY_ROUNDS)
def resample(d, x, y):
    return tf.image.resize(
        d.images(x)[0], d.integers(1, 9, 2), d.choice(["area", "lanczos3", "bicubic"]), antialias=d.flag()
    )


@op("image", FLOAT32)
def blocks(d, x, y):
    x, _ = d.images(x)
    if d.flag():
        return tf.nn.depth_to_space(tf.concat([x, -x, x + 1, x * 2], 3), 2)
    return tf.nn.space_to_depth(tf.pad(x, [[0, 0], [0, tf.shape(x)[1] % 2], [tf.shape(x)[2] % 2, 0], [0, 0]]), 2)


@op("image", FLOAT32, Kind.TOUCHY)
def patches(d, x, y):
    window, strides = ([1, d.randint(1, 2), d.randint(1, 2), 1] for _ in range(2))
    return tf.image.extract_patches(d.images(x)[0], window, strides, [1, 1, 1, 1], "SAME")
