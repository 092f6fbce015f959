"""Kernels that TensorRT-RTX specialised for one shape must never serve another."""

from types import SimpleNamespace
from unittest import mock

import pytest
import tensorflow as tf

import tftrt_dyn
from tests.converters.data import normal
from tests.runtime import fake_gpu, tiny
from tests.support import assert_close, call, save
from tftrt_dyn.engine.manifest import Asset, Plan
from tftrt_dyn.runtime import loaded_plan, recordings


class ListingCache(bytearray):
    """It lists the profiles that it was specialised for."""

    def serialize(self):
        return bytes(self)


def test_a_cache_is_specialised_only_for_its_own_exact_profile(cache, monkeypatch):
    def create_context(engine, kernels, specialise):
        kernels.extend(b"" if kernels else b"start")
        return mock.Mock(), specialise

    library = mock.Mock(create_kernel_cache=lambda _, saved: ListingCache(saved), create_context=create_context)
    entry = SimpleNamespace(backend=library.name, backend_version=library.version, target=library.target(0))
    entry.output_dtypes = []
    monkeypatch.setattr(loaded_plan.backend, "get", lambda name: library)
    monkeypatch.setattr(loaded_plan, "cuda", mock.Mock())
    plan = Plan(fake_gpu.PLAN.recipe, fake_gpu.PLAN.profiles, [], False, asset=Asset.of(b"", "plan"))
    plan.exact_shapes = [[[1, 1]], [[2, 2]]]
    for _ in range(2):  # The second starts from the disk.
        loaded = loaded_plan.LoadedPlan(entry, plan, b"", 0)
        for profile, for_graph in [(1, True), (2, True), (0, True), (0, False), (1, True)]:
            _, specialises, kernels = loaded.create_context(profile, 0, for_graph)
            assert specialises == (profile > 0)
            kernels.cache.extend([profile] * specialises)
            loaded.caches.note(kernels, 1, object())
            assert set(kernels.cache.removeprefix(b"start")) <= {profile}


def branches(x):
    def conv(y, maps, size=(1, 1), stride=1, padding="SAME"):
        depth = y.shape[-1]
        kernel = normal(*size, depth, maps) / (size[0] * size[1] * depth) ** 0.5
        return tf.nn.relu(tf.nn.conv2d(y, kernel, stride, padding) + normal(maps) / 4)

    x = conv(x, 32, (3, 3), 2, "VALID")
    for _ in range(3):
        pooled = conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), 16)
        x = x + 0.2 * conv(tf.concat([conv(x, 16), conv(conv(x, 16, (1, 3)), 16, (3, 1)), pooled], -1), x.shape[-1])
        x = tf.concat([conv(x, 16, (3, 3), 2, "VALID"), tf.nn.max_pool2d(x, 3, 2, "VALID")], -1)
    return {"map": x, "mean": tf.reduce_mean(x, [1, 2])}


@pytest.mark.gpu
def test_shapes_that_keep_coming_stay_right(tmp_path):
    source = save(branches, tmp_path / "source", x=tf.TensorSpec([None, None, None, 3]))
    shapes = {"x": tftrt_dyn.ShapeRange((1, 31, 31, 3), (1, 64, 64, 3), (4, 128, 128, 3))}
    model = tiny.load(tiny.convert(source, tmp_path / "converted", shapes=shapes))
    for size in [(1, 31, 31), (2, 33, 52), (1, 96, 96), (2, 83, 110), (3, 47, 31), (1, 32, 128)]:
        x = normal(*size, 3)
        with tf.device("/CPU:0"):
            wanted = {name: y.numpy() for name, y in branches(tf.constant(x)).items()}
            for _ in range(recordings.CALLS_BEFORE_RECORDING + 2):
                assert_close([call(model, {"x": x})], [wanted], 0.02)
                tftrt_dyn.wait_until_idle()
    assert not tiny.counters(tmp_path / "converted")[1]
