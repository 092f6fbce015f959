"""Which elementwise layers TensorRT-RTX must not fuse into the end of a convolution or matrix product.

Such a kernel may start before the one ahead of it has ended. It waits for its data, but not for the other operand of a
fused sum. So `conv(x) + conv(y)` reads a stale operand now and then, where one kernel follows the other.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tftrt_dyn.network.dataflow import POINTWISE, Follower, inputs_of, kind_of, outputs_of, union

_HEAVY = ("CONVOLUTION", "MATRIX_MULTIPLY", "POOLING")
_APART = ("NORMALIZATION", "REDUCE", "SOFTMAX")  # Kernels that let no other start early.
_VIEWS = ("SHUFFLE", "SLICE", "CONCATENATION")  # They may need no kernel.


class Origin(NamedTuple):
    """Where a tensor comes from. Each bit stands for a layer with a kernel of its own."""

    behind: int = 0
    far_behind: int = 0  # Those of them that have ended before the last of them starts.
    open: int = 0  # The heavy layers whose kernels could take in a further pointwise layer on it.
    writers: int = 0  # Those whose kernels may write it.


class Epilogues(Follower):
    def __init__(self, definition: Any) -> None:
        super().__init__(definition)
        self._origins: dict[str | None, Origin] = {}
        self._ended_before: dict[int, int] = {}  # By a heavy layer's bit.

    def would_race(self, operands: Sequence[Any]) -> bool:
        """Whether a pointwise layer on these tensors could read one of them too early."""
        self._study()
        origins = [self._origins.get(tensor.name, Origin()) for tensor in operands]
        return any(
            other.writers & ~self._ended_before[bit]
            for host, other in itertools.permutations(origins, 2)
            for bit in _bits(host.open & ~other.behind)
        )

    def _study(self) -> None:
        for _, layer in self._new_layers():
            if (kind := kind_of(layer)) not in ("CONSTANT", "SHAPE"):
                origin = self._combined(kind, [self._origins.get(name, Origin()) for name in inputs_of(layer)])
                self._origins |= dict.fromkeys(outputs_of(layer), origin)

    def _combined(self, kind: str, inputs: Sequence[Origin]) -> Origin:
        every = Origin(*map(union, zip(*inputs, strict=True)))
        if kind in (*_HEAVY, *_APART):
            bit = 1 << len(self._ended_before)
            self._ended_before[bit] = every.far_behind
            return Origin(every.behind | bit, every.behind, *[bit * (kind in _HEAVY)] * 2)
        if kind in POINTWISE:
            latest = every.open & ~every.far_behind
            return every._replace(open=latest, writers=latest)
        return every._replace(open=0, writers=every.writers * (kind in _VIEWS))


def _bits(mask: int) -> list[int]:
    return [1 << place for place in range(mask.bit_length()) if mask >> place & 1]
