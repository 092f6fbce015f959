"""Seeded inputs, and the refusal that converter tests expect most."""

import zlib

import numpy as np


def rng(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def normal(*shape, seed=0):
    return rng(shape, seed).standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return rng(shape, seed).integers(low, high, shape, dtype)


def mixes_batch(mode):
    """`refused=` for a case that changes or mixes the batch axis."""
    return "batch" if mode == "implicit_batch" else None
