"""What a tensor's contents depend on. TensorRT puts a layer in a loop or branch by the same rule."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Container, Iterable, Iterator
from typing import Any

from tftrt_dyn.engine import backend
from tftrt_dyn.network.dims import Atom, Dim, Sym, bounds

POINTWISE = ("ELEMENTWISE", "UNARY", "ACTIVATION", "CAST", "SELECT", "IDENTITY")


def atoms_of(dim: Dim) -> Iterator[Atom]:
    """The tensor sizes and elements from which a dim is computed."""
    for atoms in dim.terms if isinstance(dim, Sym) else ():
        for atom in atoms:
            if atom.op in ("SIZE", "ELEMENT"):
                yield atom
            else:
                yield from (inner for argument in atom.args for inner in atoms_of(argument))


def may_be_equal(a: Dim, b: Dim) -> bool:
    """Whether two dims look like two names for one size, and not like a size and a change to it."""
    if not (isinstance(a, Sym) and isinstance(b, Sym)) or a == b:
        return a == b
    step = 1 + max(map(abs, bounds(a - b)))
    if step < math.inf and (a == b // int(step) * int(step) or b == a // int(step) * int(step)):
        return True  # A size that is a multiple, after a reshape into blocks and back.
    is_name = any(list(size.terms.items()) == [((next(atoms_of(size)),), 1)] for size in (a, b))
    return is_name and not set(atoms_of(a)) & set(atoms_of(b))


def slope_of(dim: Dim, variable: Dim) -> int | None:
    """The integer `n` for which `dim - n * variable` does not depend on `variable`, if there is one."""
    [atom] = atoms_of(variable)
    slope = dim.terms.get((atom,), 0) if isinstance(dim, Sym) else 0
    return None if atom in atoms_of(dim - slope * variable) else slope


def union(bits: Iterable[int]) -> int:
    """Of sets of tensors or layers, each of which is held as the bits of an integer."""
    return functools.reduce(operator.or_, bits, 0)


def kind_of(layer: Any) -> str:
    """A layer's type. Some layers, such as activations, hide it behind a `type` of their own."""
    return backend.get().trt.ILayer.type.fget(layer).name


def inputs_of(layer: Any) -> list[str | None]:
    tensors = (layer.get_input(index) for index in range(layer.num_inputs))
    return [tensor and tensor.name for tensor in tensors]


def outputs_of(layer: Any) -> list[str]:
    return [layer.get_output(port).name for port in range(layer.num_outputs)]


class Follower:
    """Follows a definition as it grows."""

    def __init__(self, definition: Any) -> None:
        self._definition, self._studied = definition, 0

    def _new_layers(self) -> Iterator[tuple[int, Any]]:
        for index in range(self._studied, self._definition.num_layers):
            yield index, self._definition.get_layer(index)
            self._studied = index + 1


class Dataflow(Follower):
    def __init__(self, definition: Any) -> None:
        super().__init__(definition)
        self._producers: dict[str, Any] = {}

    def reaches(self, tensor: Any, sources: Container[str] | None, barriers: Container[str]) -> bool:
        """Whether `tensor` is computed from one of the tensors named in `sources`, or with None, from any input.

        Paths through the types of layer in `barriers` do not count.
        """
        self._producers |= {name: layer for _, layer in self._new_layers() for name in outputs_of(layer)}
        pending, seen = [tensor.name], {tensor.name}
        while pending:
            name = pending.pop()
            layer = self._producers.get(name)
            if layer is None if sources is None else name in sources:
                return True
            if layer is not None and kind_of(layer) not in barriers:
                fresh = {source for source in inputs_of(layer) if source} - seen
                seen |= fresh
                pending += fresh
        return False
