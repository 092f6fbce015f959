"""Einstein summation, as lazy transpositions around one matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tftrt_dyn.converters.bounds import require_equal
from tftrt_dyn.converters.matmul import INTEGER_LIMITS, matrix_product
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, register_converter

# Labels for the axes behind an ellipsis. They line up at the end, as in broadcasting.
_ELLIPSIS_LABELS = "⓪①②③④⑤⑥⑦"


class _Term(NamedTuple):
    """A tensor with one label for each axis."""

    value: Value
    labels: str

    def sizes(self, labels: str) -> list[Dim]:
        """An axis that it lacks has size 1."""
        return [self.value.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]

    def ordered(self, labels: str) -> Value:
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return self.value.net.transpose(self.value, order)

    def spread(self, labels: str) -> Value:
        return self.value.net.reshape(self.ordered(labels), self.sizes(labels))


def _among(labels: str, wanted: str) -> str:
    return "".join(label for label in dict.fromkeys(labels) if label in wanted)


def _without(labels: str, unwanted: str) -> str:
    return "".join(label for label in labels if label not in unwanted)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], str]:
    def spelled_out(subscripts: str, count: int) -> str:
        return subscripts.replace("...", _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - count :])

    inputs, arrow, output = equation.replace(" ", "").partition("->")
    pairs = list(zip(operands, inputs.split(","), strict=False))
    terms = [_Term(x, spelled_out(text, x.rank - len(text.replace("...", "")))) for x, text in pairs]
    known = "".join(term.labels for term in terms)
    broadcast = _among(_ELLIPSIS_LABELS, known)
    output = spelled_out(output, len(broadcast))
    fits = len(operands) == inputs.count(",") + 1 <= 2 and all(len(labels) == x.rank for x, labels in terms)
    if not arrow or not fits or _without(output, known) or _without(broadcast, output):
        raise Unsupported(f"the equation {equation!r} does not fit the operands {list(operands)}")
    return terms, output


def _on_diagonal(net: Network, x: Value, first: int, second: int, size: Dim) -> Value:
    """Zero wherever the indices along two axes differ."""
    rows, columns = (net.reshape(net.iota(size), [size, *[1] * (x.rank - 1 - axis)]) for axis in (first, second))
    return net.select(net.equal(rows, columns), x, 0)


def _reduced(net: Network, term: _Term, needed: str) -> _Term:
    """Take the diagonals of repeated labels, and sum over the labels that are not `needed`."""
    x, labels = term
    summed = [axis for axis, label in enumerate(labels) if label not in needed or labels.index(label) < axis]
    for axis in summed:
        if (first := labels.index(labels[axis])) < axis:
            require_equal(net, [x.shape[first]], [x.shape[axis]], "equal sizes for a repeated label")
            x = _on_diagonal(net, x, first, axis, x.shape[first])
    total = net.cast(net.reduce("SUM", net.widened(x), summed), x.dtype) if summed else x
    return _Term(total, _among(labels, needed))


def _product(net: Network, a: _Term, b: _Term, output: str) -> _Term:
    inner = _without(a.labels, output)
    if not inner:
        labels = _among(output, output)
        return _Term(a.spread(labels) * b.spread(labels), labels)

    def place(term: _Term, other: _Term) -> tuple[bool, int]:
        own = _without(term.labels, other.labels)
        return term.value.is_constant, min(map(output.index, own), default=len(output))

    # Weights go to the right; otherwise the order is the one that the output has.
    if place(b, a) < place(a, b):
        a, b, inner = b, a, _without(b.labels, output)
    if len(inner) > 1:  # Merging them would hide a mismatch.
        require_equal(net, a.sizes(inner), b.sizes(inner), "equal sizes for each label")
    shared = _among(output, _among(a.labels, b.labels))
    rows, columns = _without(a.labels, b.labels), _without(b.labels, a.labels)
    # The left operand's own axes are never merged: all but the last broadcast, as batch axes.
    stacked = shared + rows[:-1]
    left_shape = [*a.sizes(stacked), dims.product(a.sizes(rows[-1:])), dims.product(a.sizes(inner))]
    right_shape = [*b.sizes(stacked if shared else ""), dims.product(b.sizes(inner)), dims.product(b.sizes(columns))]
    left = net.reshape(a.ordered(shared + rows + inner), left_shape)
    right = net.reshape(b.ordered(shared + inner + columns), right_shape)
    result = matrix_product(net, left, right)
    shape = [*result.shape[: len(shared)], *a.sizes(rows), *b.sizes(columns)]
    return _Term(net.reshape(result, shape), shared + rows + columns)


def _inflated(net: Network, term: _Term, output: str) -> Value:
    """The axes in the output's order. A label that repeats there makes a diagonal."""
    x = term.ordered(_among(output, output))
    for axis, label in enumerate(output):
        if (first := output.index(label)) < axis:
            x = _on_diagonal(net, net.expand_dims(x, axis), first, axis, x.shape[first])
    return x


@register_converter("Einsum", precision=Precision.HEAVY, limits=INTEGER_LIMITS)
def einsum(net: Network, node: Node, *operands: Value) -> Value:
    terms, output = _parse(node["equation"], operands)
    if len(terms) == 1:
        return _inflated(net, _reduced(net, terms[0], output), output)
    a, b = terms
    a, b = _reduced(net, a, output + b.labels), _reduced(net, b, output + a.labels)
    return _inflated(net, _product(net, a, b, output), output)
