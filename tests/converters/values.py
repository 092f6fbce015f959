"""Types and awkward values for the tests of maths ops."""

import ml_dtypes
import numpy as np

from tests.converters.data import normal, rng
from tftrt_dyn.testing import check_converter

HALVES = [np.float16, ml_dtypes.bfloat16]
INTEGER_TYPES = [np.uint8, np.int8, np.int32, np.int64]
TOLERANCE = {np.float16: {"rtol": 5e-3, "atol": 5e-3}, ml_dtypes.bfloat16: {"rtol": 4e-2, "atol": 4e-2}}
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 1e30], np.float32)


def any_integers(dtype, *shape, seed=0):
    """From the type's whole range."""
    return rng(shape, seed).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def all_pairs(values):
    return tuple(np.meshgrid(values, values))


def check_types(function, feeds_of, dtypes, mode, **options):
    """`check_converter` for several types in one engine. `feeds_of(dtype)` gives tuples."""
    feeds = [sum(parts, ()) for parts in zip(*map(feeds_of, dtypes), strict=True)]
    count = len(feeds[0]) // len(dtypes)

    def for_each(*tensors):
        return [function(*tensors[start : start + count]) for start in range(0, len(tensors), count)]

    return check_converter(for_each, feeds, mode, **options)


def coarse(*shape, seed=0):
    """Normal values with so few bits that TF32, which TensorRT-RTX uses for every float32 product, loses none."""
    return np.round(normal(*shape, seed=seed) * 16) / 16
