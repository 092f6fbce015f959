"""What flows between converters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims, dtypes
from tftrt_dyn.network.dims import Dim, Sym

if TYPE_CHECKING:
    from tftrt_dyn.network.network import Network


class Value:
    """A tensor in a network. Arithmetic, comparison and logical operators add layers; `==` does not.

    `array` holds it on the host while that is possible: a constant, or integers of which some are `Sym`s.
    `view` is a transposition that has not been emitted, and never will be if a later one undoes it.
    `elements` is what the algebra knows of a few integers that layers compute, such as the 0 in `[i + 1, 0]`.
    """

    __array_ufunc__ = None  # Makes `array * value` reach our operators.

    def __init__(
        self,
        net: Any,
        dtype: np.dtype,
        shape: Sequence[Dim],
        array: np.ndarray | None = None,
        view: tuple[Value, tuple[int, ...]] | None = None,
    ) -> None:
        self.net: Network = net
        self.dtype, self.shape, self.array, self.view = dtype, tuple(shape), array, view
        self.elements: list[Dim] | None = None

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in dtypes.FLOATS

    @property
    def is_symbolic(self) -> bool:
        return self.array is not None and self.array.dtype != self.dtype

    @property
    def is_constant(self) -> bool:
        return self.array is not None and not self.is_symbolic

    def as_constant(self, what: str) -> np.ndarray:
        """The contents, or a refusal that calls the value `what`."""
        if self.array is None or self.is_symbolic:
            raise Unsupported(f"{what} must be a constant")
        return self.array

    def static_dim(self, axis: int, what: str) -> int:
        """The size of an axis, or a refusal that calls it `what`."""
        size = self.shape[axis]
        if isinstance(size, Sym):
            raise Unsupported(f"{what} must be known when the model is converted")
        return size

    def as_dims(self) -> list[Dim]:
        """The elements of an integer tensor, flattened, for shape arithmetic."""
        if self.array is not None:
            return [item if isinstance(item, Sym) else int(item) for item in self.array.flat]
        if self.elements is not None:
            return list(self.elements)
        count = self.size
        if isinstance(count, Sym):
            raise Unsupported("the length of a shape, size or index vector must be known")
        return [dims.atom("ELEMENT", (self, index), (-math.inf, math.inf)) for index in range(count)]

    def axis(self, axis: int) -> int:
        """`axis`, counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise Unsupported(f"axis {axis} is out of range for rank {self.rank}")
        return int(axis) % self.rank

    def __add__(self, other: Operand) -> Value:
        return self.net.binary("SUM", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.net.binary("SUB", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.net.binary("SUB", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.net.binary("PROD", self, other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers round towards zero."""
        return self.net.binary("DIV", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.net.binary("DIV", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return self.net.binary("FLOOR_DIV", self, other)

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __neg__(self) -> Value:
        return self.net.unary("NEG", self) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.net.unary("ABS", self)

    def __lt__(self, other: Operand) -> Value:
        return self.net.binary("LESS", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.net.binary("GREATER", self, other)

    def __le__(self, other: Operand) -> Value:
        return (self < other) | self.net.equal(self, other) if self.is_float else ~(self > other)

    def __ge__(self, other: Operand) -> Value:
        return (self > other) | self.net.equal(self, other) if self.is_float else ~(self < other)

    def __and__(self, other: Operand) -> Value:
        return self.net.binary("AND", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.net.binary("OR", self, other)

    def __invert__(self) -> Value:
        return self.net.unary("NOT", self)

    __radd__, __rmul__ = __add__, __mul__


# Numbers, dims and arrays take the dtype of the value beside them.
Operand = Value | float | Sym | np.ndarray | np.generic
