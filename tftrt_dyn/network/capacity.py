"""Values that are smaller than the tensors that hold them, and how large those tensors must be."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dataflow import atoms_of
from tftrt_dyn.network.dims import Atom, Dim, Sym
from tftrt_dyn.network.scopes import Scopes
from tftrt_dyn.network.value import Operand, Value

_LARGEST_SHAPE_INPUT = 64
_REFUSAL = "inside a loop or branch a tensor's shape must not depend on data or on the counter"


class Padded(Value):
    """The front of `storage`, along each axis. The rest of it holds anything."""

    def __init__(self, held: Value, shape: Sequence[Dim]) -> None:
        super().__init__(held.net, held.dtype, shape)
        self.storage = held


def storage(x: Value) -> Value:
    return x.storage if isinstance(x, Padded) else x


def _could_hold_sizes(tensor: Any) -> bool:
    return tensor.dtype.name in ("INT32", "INT64") and math.prod(tensor.shape) <= _LARGEST_SHAPE_INPUT


class Capacities(Scopes):
    def _materialise(self, value: Value) -> Any:
        if isinstance(value, Padded):
            raise Unsupported(f"{_REFUSAL}, other than in elementwise ops, gathers, slices and reductions")
        return super()._materialise(value)

    def computed_on_device(self, numbers: Value) -> Value:
        """The same integers. TensorRT traces sizes back to the inputs and wants those on the host; here it stops."""
        return self.reshape(self.cumsum(self.reshape(numbers, [numbers.size, 1]), 1), numbers.shape)

    def _elements_of(self, value: Value) -> Any:
        self.tensor(value)
        data = {x.name for x in self.input_tensors if not _could_hold_sizes(x)}
        from_data = self._reaches(value, data) and not self.varies_in_body(value)
        return super()._elements_of(self.computed_on_device(value) if from_data else value)

    def has_ceiling(self, size: Dim) -> bool:
        """Whether the profile limits a size. TensorRT allocates for the most that one computed from data can be."""

        def is_free(atom: Atom) -> bool:
            if atom.op != "ELEMENT" or self.varies_in_body(atom.args[0]):
                return False
            self.tensor(atom.args[0])
            return self._reaches(
                atom.args[0], {x.name for x in self.input_tensors if -1 in x.shape or not _could_hold_sizes(x)}
            )

        return dims.has_ceiling(size, is_free)

    def varies(self, size: Dim) -> bool:
        """Whether a size depends on the data of the loops and branches being added."""
        return self.in_body and any(self.varies_in_body(a.args[0]) for a in atoms_of(size) if a.op == "ELEMENT")

    def capacity(self, size: Dim, limit: Dim | None = None) -> Dim:
        """`size` itself if a tensor can have it, and otherwise the most that it can be. It is at most `limit`."""
        if not self.varies(size):
            return size
        known = [bound for bound in (self._bound(size, upper=True), limit) if bound is not None]
        if not known:
            raise Unsupported(f"{_REFUSAL}, unless it has a known limit")
        return dims.maximum(functools.reduce(dims.minimum, known), 0)

    def _bound(self, size: Dim, upper: bool) -> Dim | None:
        if not isinstance(size, Sym) or not self.varies(size):
            return size
        total: Dim = 0
        for atoms, factor in size.terms.items():
            term: Dim | None = Sym({atoms: 1}) if atoms else 1
            if term is not None and self.varies(term):
                term = self._atom_bound(atoms[0], upper == (factor > 0)) if len(atoms) == 1 else None
            if term is None:
                number = dims.bounds(size)[upper]
                return int(number) if math.isfinite(number) else None
            total += factor * term
        return total

    def _atom_bound(self, atom: Atom, upper: bool) -> Dim | None:
        if atom.op == "FLOOR_DIV" and isinstance(atom.args[1], int) and atom.args[1] > 0:
            bound = self._bound(atom.args[0], upper)
            return None if bound is None else bound // atom.args[1]
        if atom.op not in ("MIN", "MAX"):
            return None
        known = [bound for bound in (self._bound(size, upper) for size in atom.args) if bound is not None]
        needed = 1 if (atom.op == "MIN") == upper else 2
        pick = dims.minimum if atom.op == "MIN" else dims.maximum
        return functools.reduce(pick, known) if len(known) >= needed else None

    def holding(self, held: Value, shape: Sequence[Dim]) -> Value:
        """The front of `held`, along those axes whose size in `shape` depends on data."""
        if held.shape == tuple(shape):
            return held
        sizes = tuple(size if self.varies(size) else room for size, room in zip(shape, held.shape, strict=True))
        return held if sizes == held.shape else Padded(held, sizes)

    def filled(self, x: Value, fill: Operand) -> Value:
        """The tensor that holds `x`, with `fill` as its padding. For an ordinary value this is `x`."""
        held = storage(x)
        for axis, (size, room) in enumerate(zip(x.shape, held.shape, strict=True)):
            if size != room:
                used = self.reshape(self.iota(room) < size, [room, *[1] * (x.rank - axis - 1)])
                held = self.select(used, held, fill)
        return held

    def resized(self, x: Value, axis: int, size: Dim, fill: Value | None = None) -> Value:
        """`x`, cut or padded at the end of one axis."""
        sizes = list(x.shape)
        sizes[axis] = size
        fits = dims.bounds(x.shape[axis] - size)[0] >= 0
        return self.slice(x, [0] * x.rank, sizes) if fits else self.slice(x, [0] * x.rank, sizes, None, "FILL", fill)

    def aligned(self, values: Sequence[Value], skip: int | None = None) -> tuple[list[Value], list[Dim]]:
        """Tensors of matching sizes that hold `values`, and the shape to which those broadcast."""
        parts, shape = [storage(x) for x in values], []
        for axis in range(values[0].rank):
            wide = [index for index, x in enumerate(values) if x.shape[axis] != 1]
            sizes = [values[index].shape[axis] for index in wide] or [1]
            shape.append(sizes[0])
            if axis != skip and any(map(self.varies, sizes)):
                self.require_dims(sizes, [*sizes[1:], sizes[0]], "equal sizes where they depend on data")
                for index in wide:
                    parts[index] = self.resized(parts[index], axis, parts[wide[0]].shape[axis])
        return parts, shape
