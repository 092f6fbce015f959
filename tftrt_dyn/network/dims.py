"""The shape algebra. A dimension is an int or a `Sym`, and one arithmetic serves both.

A `Sym` is a polynomial over atoms, so `(n + 3) - n` is 3 and `n * 12 // 4` is `3 * n` with no layer emitted.
`a == b` means "equal for every input"; two dims that differ under `==` may still be equal at run time.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

Bounds = tuple[float, float]
_serials = itertools.count()
_atoms: weakref.WeakValueDictionary[tuple[Any, ...], Atom] = weakref.WeakValueDictionary()


class Atom:
    """An integer known only at run time: a tensor's SIZE or ELEMENT, or the MIN, MAX or FLOOR_DIV of two dims."""

    def __init__(self, op: str, args: tuple[Any, ...], limits: Bounds, is_batch: bool) -> None:
        self.op, self.args, self.bounds, self.serial = op, args, limits, next(_serials)
        self.uses_batch: bool = is_batch or any(uses_batch(arg) for arg in args)
        self.uses_data: bool = op == "ELEMENT" or any(uses_data(arg) for arg in args)


Terms = Mapping[tuple[Atom, ...], int]


class Sym:
    """A dimension that is known only at run time."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.key = frozenset((tuple(item.serial for item in atoms), factor) for atoms, factor in terms.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return "?"

    def __bool__(self) -> bool:
        raise TypeError("a run-time dimension has no truth value")

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _collect((tuple(sorted(a + b, key=lambda atom: atom.serial)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


Dim = int | Sym


def atom(op: str, args: tuple[Any, ...], limits: Bounds, is_batch: bool = False) -> Sym:
    """The one symbol for `op(*args)`."""
    # The key holds no value or atom: either would keep the network, and with it this atom, alive.
    key = (op, *(arg.key if isinstance(arg, Sym) else arg if np.isscalar(arg) else (id(arg),) for arg in args))
    found = _atoms.get(key) or _atoms.setdefault(key, Atom(op, args, limits, is_batch))
    return Sym({(found,): 1})


def _terms(dim: Dim) -> Terms:
    if isinstance(dim, Sym):
        return dim.terms
    if not isinstance(dim, int | np.integer):
        raise TypeError(f"a dimension cannot be combined with {type(dim).__name__}; use net.from_dims first")
    return {(): int(dim)}


def _collect(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Dim:
    total: dict[tuple[Atom, ...], int] = defaultdict(int)
    for atoms, factor in terms:
        total[atoms] += factor
    kept = {atoms: factor for atoms, factor in total.items() if factor}
    return Sym(kept) if any(kept) else kept.get((), 0)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    a, b = _collect(_terms(a).items()), _collect(_terms(b).items())  # Numpy integers become ints.
    if a == b:
        return 1
    whole: Dim = 0
    if len(_terms(b)) == 1 and b != 0:
        [(divisors, divisor)] = _terms(b).items()
        for atoms, factor in _terms(a).items():
            if factor % divisor == 0 and all(atoms.count(item) >= divisors.count(item) for item in divisors):
                rest = list(atoms)
                for item in divisors:
                    rest.remove(item)
                whole = whole + _collect([(tuple(rest), factor // divisor)])
        a = a - whole * b
    if not isinstance(b, Sym) and not isinstance(a, Sym):
        return whole + a // b
    if a == 0:
        return whole
    (low, high), limits = bounds(a), (-math.inf, math.inf)
    if isinstance(b, int) and b > 0:
        limits = (_floor(low, b), _floor(high, b))
    elif low >= 0 and bounds(b)[0] >= 0:
        limits = (0, high)
    return whole + atom("FLOOR_DIV", (a, b), limits)


def bounds(dim: Dim, effort: int = 6) -> Bounds:
    """Limits that a dimension never passes. Looking into atoms shows, say, that `-n % 8` lies in 0..7."""
    low, high = _interval(dim)
    linear = [(atoms[0], factor) for atoms, factor in _terms(dim).items() if len(atoms) == 1]
    openable = [(item, factor) for item, factor in linear if _can_open(item)]
    if effort <= 0 or not openable:
        return low, high
    item, factor = max(openable, key=lambda term: term[0].serial)  # The newest may hold the others.
    (a, b), rest = item.args, dim - factor * Sym({(item,): 1})
    if item.op == "FLOOR_DIV":  # b * (a // b) is a, less a remainder.
        least, most = bounds(b * rest + factor * a, effort - 1)
        slack = -factor * (b - 1)
        least, most = -_floor(-least - min(slack, 0), b), _floor(most + max(slack, 0), b)
    else:
        pick = min if (item.op == "MIN") == (factor > 0) else max
        least, most = map(pick, *(bounds(rest + factor * arg, effort - 2) for arg in (a, b)))
    return max(low, least), min(high, most)


def _can_open(item: Atom) -> bool:
    return item.op in ("MIN", "MAX") or (item.op == "FLOOR_DIV" and isinstance(item.args[1], int) and item.args[1] > 0)


def _floor(limit: float, divisor: int) -> float:
    return limit if abs(limit) == math.inf else limit // divisor


def _interval(dim: Dim, limits: Callable[[Atom], Iterable[float]] = lambda item: item.bounds) -> Bounds:
    low: float = 0
    high: float = 0
    for atoms, factor in _terms(dim).items():
        term: list[float] = [factor]
        for item in atoms:
            term = [a * b if a and b else 0 for a in (min(term), max(term)) for b in limits(item)]
        low, high = low + min(term), high + max(term)
    return low, high


def has_ceiling(dim: Dim, is_free: Callable[[Atom], bool]) -> bool:
    """Whether interval arithmetic finds an upper limit, if all sizes and elements but the free ones have limits."""

    @functools.cache
    def limits(item: Atom) -> tuple[float, ...]:
        if item.op in ("SIZE", "ELEMENT"):
            return item.bounds if is_free(item) else tuple(min(max(end, -(2**31)), 2**31) for end in item.bounds)
        a, b = (_interval(arg, limits) for arg in item.args)
        if item.op != "FLOOR_DIV":
            return tuple(map(min if item.op == "MIN" else max, a, b))
        ends = [0, *a] if b[0] >= 0 else [*a, -a[0], -a[1]]
        return min(ends), max(ends)

    return not uses_data(dim) or _interval(dim, limits)[1] < math.inf


def uses_batch(dim: object) -> bool:
    return isinstance(dim, Sym) and any(item.uses_batch for atoms in dim.terms for item in atoms)


def uses_data(dim: object) -> bool:
    """Whether a dimension depends on the elements of a tensor, and not only on shapes."""
    return isinstance(dim, Sym) and any(item.uses_data for atoms in dim.terms for item in atoms)


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return a if high <= 0 else b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return atom("MIN", (a, b), (min(a_low, b_low), min(a_high, b_high)))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return b if high <= 0 else a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return atom("MAX", (a, b), (max(a_low, b_low), max(a_high, b_high)))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def pinned(size: Dim, limit: Dim) -> Dim:
    """A size clamped to 0..limit by layers that are never folded away, so that TensorRT sees those bounds too."""
    most = max(min(bounds(size)[1], bounds(limit)[1]), 0)
    return atom("MIN", (atom("MAX", (size, 0), (0, max(bounds(size)[1], 0))), limit), (0, most))


def ceil_div(a: Dim, b: Dim) -> Dim:
    """For a positive `b`."""
    return (a + b - 1) // b


def if_negative(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    return otherwise - clamp(test, -1, 0) * (then - otherwise)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def is_static(dims: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Sym) for dim in dims)


def always_ordered(low: Iterable[Dim], high: Iterable[Dim]) -> bool:
    """Whether the algebra can show that each of `low` is at most its partner in `high`."""
    return all(bounds(b - a)[0] >= 0 for a, b in zip(low, high, strict=True))
