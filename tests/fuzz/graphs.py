"""Grow a random graph op by op. Each op first runs eagerly, and is kept only if its result is fair to compare."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tests.fuzz import control_ops, image_ops, layout_ops, maths_ops  # noqa: F401
from tests.fuzz.draw import Draw, Unfit
from tests.fuzz.registry import ANY, FAMILIES, Kind, Op

TOLERANCE = 1e-3
_NOISE = 2e-6  # Stands for the rounding of one op, relative to its largest result.
_LARGEST, _MOST_ELEMENTS, _MOST_AXES = 64, 4000, 5


@dataclass
class Tensor:
    arrays: list  # One for each feed.
    noisy: list  # The same, had every op that rounds been a little off.
    exact: bool = True
    usable: bool = True

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def dtype(self):
        return self.arrays[0].dtype.name


@dataclass
class Step:
    op: Op
    seed: int
    x: int
    y: int | np.ndarray  # A tensor's number, or a constant.
    shapes: list

    def run(self, values):
        y = values[self.y] if isinstance(self.y, int) else self.y
        return self.op.function(Draw(self.seed, self.shapes), *map(tf.convert_to_tensor, (values[self.x], y)))


class RandomGraph:
    def __init__(self, seed, feed_count):
        self._draw = draw = Draw(seed)
        self.tensors, self.steps = self._inputs(feed_count), []
        self.feeds = list(zip(*(tensor.arrays for tensor in self.tensors), strict=True))
        wanted = draw.randint(3, 12)
        with tf.device("/CPU:0"):
            while len(self.steps) < wanted:
                self._try_step()

    def __call__(self, *inputs):
        """The results that no later op takes as its first operand."""
        values = list(inputs)
        for step in self.steps:
            values.append(step.run(values))
        taken = {step.x for step in self.steps}
        outputs = [value for number, value in enumerate(values) if number >= len(inputs) and number not in taken]
        return [*outputs, tf.cast(inputs[0], tf.float32) + 1]  # Something to convert, should all else fold.

    def __str__(self):
        origins = ["input"] * len(self.feeds[0])
        origins += [f"{s.op.name}(t{s.x}, {f't{s.y}' if isinstance(s.y, int) else 'constant'})" for s in self.steps]
        pairs = enumerate(zip(origins, self.tensors, strict=True))
        return "\n".join(f"t{number} = {origin}: {each.dtype} {each.shapes}" for number, (origin, each) in pairs)

    @property
    def has_empty_tensors(self):
        return any(not array.size for tensor in self.tensors for array in tensor.arrays)

    def _inputs(self, feed_count):
        draw = self._draw
        axes = [
            [draw.randint(1, 6) for _ in range(feed_count)]
            if draw.random() < 0.6
            else [draw.randint(1, 4)] * feed_count
            for _ in range(draw.choice([1, 2, 2, 3, 3, 4, 4]))
        ]
        dtype = draw.choice(["float32"] * 6 + list(ANY))
        layouts = [axes]
        if draw.flag():
            layouts.append([sizes if draw.random() < 0.8 else [1] * feed_count for sizes in axes])
        inputs = [[draw.array(dtype, *shape) for shape in zip(*layout, strict=True)] for layout in layouts]
        return [Tensor(arrays, arrays) for arrays in inputs]

    def _try_step(self):
        draw, tensors = self._draw, self.tensors
        families = list(FAMILIES.values())
        op = draw.choice(draw.choices(families, [len(family) ** 0.5 for family in families])[0])
        takes_any = op.kind in (Kind.EXACT, Kind.ROUNDS)
        fit = [
            n for n, each in enumerate(tensors) if each.usable and each.dtype in op.dtypes and (each.exact or takes_any)
        ]
        if not fit:
            return
        x = fit[-1] if draw.random() < 0.7 else draw.choice(fit)
        partners = [n for n in fit if n != x and _go_together(tensors[x], tensors[n])]
        y = draw.choice(partners) if partners and draw.random() < 0.8 else draw.array(tensors[x].dtype)
        step = Step(op, draw.getrandbits(32), x, y, tensors[x].shapes)
        try:
            result = self._evaluate(step)
        except (Unfit, tf.errors.OpError, ValueError):  # TensorFlow rejects the operand.
            return
        if _is_fair(result):
            self.steps.append(step)
            tensors.append(result)

    def _evaluate(self, step):
        def run(field):
            feeds = zip(*(getattr(tensor, field) for tensor in self.tensors), strict=True)
            return [np.asarray(step.run(values)) for values in feeds]

        operands = [self.tensors[n] for n in (step.x, step.y) if isinstance(n, int)]
        arrays, from_exact = run("arrays"), all(each.exact for each in operands)
        noisy, usable = arrays if from_exact else run("noisy"), step.op.kind != Kind.FINAL
        if arrays[0].dtype.kind != "f":
            return Tensor(arrays, noisy, usable=usable)
        # Sixteenths up to 64 fit float16 and TF32, and their sums are the same in any order.
        if from_exact and step.op.kind not in (Kind.ROUNDS, Kind.TOUCHY_ROUNDS) and all(map(_is_exact, arrays)):
            return Tensor(arrays, arrays, usable=usable)
        rng = np.random.default_rng(step.seed)
        scales = [_NOISE * np.abs(x).max(initial=1) for x in noisy]
        noisy = [
            (x + scale * rng.uniform(-1, 1, x.shape)).astype(x.dtype) for x, scale in zip(noisy, scales, strict=True)
        ]
        return Tensor(arrays, noisy, exact=False, usable=usable)


def _is_exact(array):
    return np.isfinite(array).all() and not (array % 0.0625).any()


def _go_together(a, b):
    pairs = [zip(x[::-1], y[::-1], strict=False) for x, y in zip(a.shapes, b.shapes, strict=True)]
    return a.dtype == b.dtype and all(m == n or 1 in (m, n) for pair in pairs for m, n in pair)


def _is_fair(tensor):
    """Small, and not so sensitive to rounding that a right engine could miss the tolerance."""
    for array, noisy in zip(tensor.arrays, tensor.noisy, strict=True):
        wide = array.astype(np.float64)
        if array.size > _MOST_ELEMENTS or array.ndim > _MOST_AXES:
            return False
        if not (np.abs(wide) <= (255 if tensor.dtype == "uint8" else _LARGEST)).all():
            return False
        if not np.allclose(noisy.astype(np.float64), wide, rtol=TOLERANCE / 10, atol=TOLERANCE / 10):
            return False
    return tensor.exact or tensor.dtype == "float32"
