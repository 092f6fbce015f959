"""Seeded boxes and scores for the detection tests."""

import numpy as np

from tests.converters.data import rng


def scattered(*shape, seed=0):
    """Overlapping boxes around the unit square, a third of them with swapped corners."""
    random = rng("scattered", shape, seed)
    centre, half = random.uniform(0.1, 0.9, (*shape, 2)), random.uniform(0.03, 0.3, (*shape, 2))
    half *= random.choice([1, -1], half.shape, p=[0.8, 0.2])
    return np.concatenate([centre - half, centre + half], -1).astype(np.float32)


def crowded(*shape, seed=0):
    """Near copies of a dozen boxes."""
    random = rng("crowded", shape, seed)
    boxes = scattered(12, seed=seed)[random.integers(0, 12, shape)]
    return (boxes + 0.02 * random.standard_normal(boxes.shape)).astype(np.float32)


def on_a_grid(*shape, seed=0):
    """Whole coordinates: duplicates, boxes with no area, and overlaps that equal a threshold."""
    return rng("grid", shape, seed).integers(0, 7, (*shape, 4)).astype(np.float32)


def chain(count):
    """Each box overlaps only its neighbours by more than half, so its fate depends on all before it."""
    left = np.arange(count, dtype=np.float32)
    return np.stack([0 * left, left, 0 * left + 1, left + 4], -1)


def distinct(*shape, seed=0):
    """Scores in (0, 1), no two of them equal."""
    count = int(np.prod(shape))
    return ((rng("distinct", shape, seed).permutation(count) + 0.37) / max(count, 1)).astype(np.float32).reshape(shape)


def tied(*shape, seed=0):
    return np.round(distinct(*shape, seed=seed) * 4) / 4
