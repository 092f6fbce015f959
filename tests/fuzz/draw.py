"""The random choices of one op. The same seed replays them, on each feed and again when the graph is traced."""

import random

import numpy as np
import tensorflow as tf


class Unfit(Exception):
    """The op does not suit its operand."""


class Draw(random.Random):
    def __init__(self, seed, shapes=()):
        """`shapes` holds the operand's shape for each feed."""
        super().__init__(seed)
        self.sizes = list(zip(*shapes, strict=True))
        self.rank = len(self.sizes)

    def need(self, condition):
        if not condition:
            raise Unfit

    def flag(self):
        return self.random() < 0.5

    def axis(self):
        self.need(self.rank)
        return self.randrange(-self.rank, self.rank)

    def axes(self):
        self.need(self.rank)
        return [axis - self.rank * self.flag() for axis in self.sample(range(self.rank), self.randint(1, self.rank))]

    def least(self, axis):
        """The axis's smallest size, which must not be 0."""
        self.need(-self.rank <= axis < self.rank and min(self.sizes[axis]))
        return min(self.sizes[axis])

    def fixed(self, x, axis):
        """`x`, with the size of an axis that never changes made known to TensorFlow, and that size."""
        size = self.least(axis)
        self.need(max(self.sizes[axis]) == size)
        return tf.ensure_shape(x, [size if at == axis % self.rank else None for at in range(self.rank)]), size

    def integers(self, low, high, *shape):
        return np.random.default_rng(self.getrandbits(32)).integers(low, high, shape, np.int32)

    def array(self, dtype, *shape):
        """Small numbers that every float type holds exactly, with many ties."""
        dtype = tf.as_dtype(dtype)
        numbers = self.integers(0 if dtype.is_unsigned else -8, 9, *shape)
        return np.asarray(numbers > 0 if dtype.is_bool else numbers / 4 if dtype.is_floating else numbers).astype(
            dtype.as_numpy_dtype
        )

    def images(self, x):
        """`x` as a batch of images that are not empty, and their number of channels."""
        self.need(self.rank in (3, 4) and all(map(min, self.sizes)))
        return self.fixed(x, 3) if self.rank == 4 else (x[..., None], 1)
