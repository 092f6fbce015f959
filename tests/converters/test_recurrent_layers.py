import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn as keras_rnn

from tests.converters.data import normal
from tftrt_dyn.testing import check_converter

layers = keras.layers


def padded(steps, *lengths):
    return normal(len(lengths), steps, 3), np.arange(steps) < np.array(lengths)[:, None]


FEEDS = [padded(7, 7, 3, 1), padded(1, 1), padded(5, 4, 5)]
LAYERS = {
    "lstm": lambda **options: layers.LSTM(5, return_sequences=True, return_state=True, **options),
    "backward_gru": lambda **options: layers.GRU(4, go_backwards=True, **options),
    "both_ways": lambda **options: layers.Bidirectional(layers.GRU(2, return_sequences=True, **options)),
}


def built(layer):
    layer.build((None, None, 3))
    layer.set_weights([normal(*weight.shape, seed=n) / 2 for n, weight in enumerate(layer.weights)])
    return layer


def with_and_without_mask(layer):
    return lambda x, mask: (layer(x, mask=mask), layer(x))


def time_major(mode):
    """Keras's loops want time as the first axis."""
    return "batch" if mode == "implicit_batch" else None


@pytest.mark.parametrize("name", [*LAYERS, "simple"])
def test_keras_loops(name, mode):
    layer = layers.SimpleRNN(4, return_state=True) if name == "simple" else LAYERS[name](use_cudnn=False)
    holes = (normal(3, 7, 3), normal(3, 7) > 0.3)
    check_converter(with_and_without_mask(built(layer)), [*FEEDS, holes], mode, refused=time_major(mode))


@pytest.mark.parametrize("name", LAYERS)
def test_what_keras_writes_where_there_is_a_gpu(name, mode, monkeypatch):
    plain, fused = (built(LAYERS[name](use_cudnn=choice, zero_output_for_mask=True)) for choice in (False, True))
    monkeypatch.setattr(keras_rnn, "_is_gpu_available", lambda: True)
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True, "is_rocm_build": False})
    checked = check_converter(
        with_and_without_mask(fused),
        FEEDS,
        mode,
        oracle=with_and_without_mask(plain),
        falls_back=[padded(7, 7, 0, 1)],
        refused=time_major(mode),
    )
    assert "CudnnRNNV3" in {node.op for node in checked.graph}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["lstm", "backward_gru"])
def test_against_the_cudnn_kernel(name):
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow sees no GPU")
    function = with_and_without_mask(built(LAYERS[name](use_cudnn=True)))

    def on_the_gpu(x, mask):
        with tf.device("/GPU:0"):
            return function(x, mask)

    checked = check_converter(function, FEEDS[::2], oracle=on_the_gpu, atol=5e-3)  # cuDNN multiplies in TF32.
    assert "CudnnRNNV3" in {node.op for node in checked.graph}
