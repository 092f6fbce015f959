"""Heavy layers on sizes that are rounded up to powers of two.

TensorRT-RTX prepares each convolution and matrix product anew for each shape that it meets, which takes milliseconds
or a compilation. Its other kernels take any shape at once, so they pad the operands and crop the results.
"""

from __future__ import annotations

from collections.abc import Sequence

from tftrt_dyn.network import dims
from tftrt_dyn.network.dims import Dim, Sym
from tftrt_dyn.network.indexing import Indexing
from tftrt_dyn.network.scopes import Scopes
from tftrt_dyn.network.value import Value

_LEAST_LENGTH, _DOUBLINGS = 16, 16


class Buckets(Scopes, Indexing):
    def restart(self) -> None:
        super().restart()
        self._buckets: dict[tuple[Dim, int], Dim] = {}

    def rounds_up(self, sizes: Sequence[Dim]) -> bool:
        """Whether a heavy layer with these sizes runs on larger ones."""
        if self.in_body or dims.is_static(sizes) or any(map(dims.uses_data, sizes)):
            return False
        self.could_be_bucketed = True
        return self.bucketed

    def bucket(self, size: Dim, is_batch: bool = False) -> Dim:
        """A power of two that holds `size`. Known sizes, 0 and huge ones stay as they are."""
        least = 1 if is_batch else _LEAST_LENGTH
        if isinstance(size, Sym) and (size, least) not in self._buckets:
            steps = [least << doubling for doubling in range(_DOUBLINGS)]
            power = least * dims.clamp(size, 0, 1) + sum(step * dims.clamp(size - step, 0, 1) for step in steps)
            self._buckets[size, least] = dims.atom("MAX", (power, size), (0, float("inf")))
        return self._buckets.get((size, least), size)

    def spread(self, x: Value, starts: Sequence[Dim], sizes: Sequence[Dim], zeroed: Sequence[int]) -> Value:
        """As a slice that may reach outside `x`. There it gives 0 along the `zeroed` axes, and copies along others."""
        inside = []
        with self.keeping_examples_apart():
            for axis, (start, size, length) in enumerate(zip(starts, sizes, x.shape, strict=True)):
                if (start, size) != (0, length):
                    wanted = self.iota(size) + start
                    nearest = self.maximum(self.minimum(wanted, length - 1), 0)
                    x = self.gather(x, nearest, axis)
                    if axis in zeroed:
                        inside.append(self.reshape(self.equal(wanted, nearest), [size, *[1] * (x.rank - axis - 1)]))
        return self.select(self.all_of(inside), x, 0) if inside else x

    def cropped(self, x: Value, shape: Sequence[Dim]) -> Value:
        with self.keeping_examples_apart():
            return self.slice(x, [0] * x.rank, shape)
