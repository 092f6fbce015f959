"""Stock image models each become one engine, for any batch size, height and width."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.models import vision
from tests.support import convert_and_compare, with_tf32

SLOW_FAMILIES = [
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB0",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNetV2",
    "MobileNetV3Small",
    "NASNetMobile",
    "ResNet50",
    "ResNet50V2",
    "VGG16",
    "Xception",
]


@pytest.fixture(autouse=True)
def keras_on_the_cpu():
    """ConvNeXt's compiled convolutions run only where their variables are, and its statistics are fitted on the CPU."""
    with tf.device("/CPU:0"):
        yield


def check(model, shapes, folder):
    batches = [vision.images(*shape, seed=1) for shape in shapes]
    [outputs] = model(batches[-1]).values()
    assert np.abs(outputs[0] - outputs[1]).max() > 0.1 * np.abs(outputs).max(), "the output must depend on the image"
    model.export(str(folder / "model"), verbose=False)
    convert_and_compare(folder / "model", [{"image": batch} for batch in batches], **with_tf32(1e-3))


@pytest.mark.parametrize("name", ["MobileNet", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_FAMILIES)])
def test_application(name, tmp_path):
    check(
        vision.application(name), [(1, 96, 96), (2, 64, 128) if name.startswith("NASNet") else (2, 83, 110)], tmp_path
    )


@pytest.mark.parametrize("transposed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_unet(transposed, tmp_path):
    check(vision.unet(transposed=transposed), [(1, 32, 32), (2, 16, 48)], tmp_path)
