import numpy as np
import tensorflow as tf

from tests.converters.boxes import scattered
from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter


def feed(batch, height, width, count):
    return normal(batch, height, width, 3), scattered(count), integers(0, batch, count)


def both(images, boxes, owners, size):
    return [tf.image.crop_and_resize(images, boxes, owners, size, method, -9.0) for method in ("bilinear", "nearest")]


def test_methods_extrapolation_and_no_boxes(mode):
    def function(*inputs):
        return [both(*inputs, size) for size in ([5, 7], [1, 3])]

    feeds = [feed(2, 13, 22, 9), feed(1, 1, 5, 4), feed(3, 8, 8, 0)]
    check_converter(function, feeds, mode, refused=mixes_batch(mode))


def test_boxes_that_end_on_the_border_round_as_in_tensorflow():
    images, boxes, owners = feed(1, 38, 51, 400)
    boxes = boxes.clip(0, 1)
    boxes[:200, 2:], boxes[200:, 2:] = 1, 0
    check_converter(lambda *inputs: both(*inputs, [14, 8]), [(images, boxes, owners)])


def test_nearest_rounds_halves_up_on_byte_images():
    images = integers(0, 256, 1, 4, 6, 2, dtype=np.uint8)
    check_converter(lambda *inputs: both(*inputs, [7, 11]), [(images, np.float32([[0, 0, 1, 1]]), np.int32([0]))])


def test_a_size_given_at_run_time():
    check_converter(both, [(*feed(2, 9, 6, 5), np.int32(size)) for size in ([4, 3], [1, 1], [2, 9])])


def test_what_tensorflow_rejects_is_left_to_it():
    images, boxes, owners = feed(2, 5, 5, 3)
    bad = [(images, boxes, owners + 2), (images, boxes, owners - 2), (images, boxes * np.nan, owners)]
    check_converter(lambda *inputs: both(*inputs, [2, 2]), [(images, boxes, owners)], falls_back=bad)
