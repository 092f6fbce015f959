import itertools
import math
import operator
import random

import pytest

from tftrt_dyn.network import dims
from tftrt_dyn.network.dims import Sym

N, M = (dims.atom("SIZE", ("test", axis), (0, math.inf), is_batch=not axis) for axis in range(2))
K = dims.atom("ELEMENT", ("test", 2), (-math.inf, math.inf))
ON_INTS = {"MIN": min, "MAX": max, "FLOOR_DIV": operator.floordiv}
# Each operation on dims, and on Python's ints.
OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (dims.minimum, min),
    (dims.maximum, max),
    (lambda a, b: dims.if_negative(a, b, a), lambda a, b: b if a < 0 else a),
    (lambda a, b: dims.ceil_div(a, dims.maximum(b, 1)), lambda a, b: -(-a // max(b, 1))),
]


def evaluate(dim, point):
    if not isinstance(dim, Sym):
        return dim

    def value(atom):
        if atom.op in ON_INTS:
            return ON_INTS[atom.op](*(evaluate(arg, point) for arg in atom.args))
        return point[atom.args[1]]

    return sum(factor * math.prod(map(value, atoms)) for atoms, factor in dim.terms.items())


def expression(chooser, depth):
    """A random dim, and the function of a point that it stands for."""
    if not depth or chooser.random() < 0.2:
        index, number = chooser.randrange(5), chooser.choice([-7, -2, -1, 1, 2, 3, 4, 8])
        return ((N, M, K)[index], operator.itemgetter(index)) if index < 3 else (number, lambda point: number)
    (a, left), (b, right) = expression(chooser, depth - 1), expression(chooser, depth - 1)
    on_dims, on_ints = chooser.choice(OPERATIONS[:3] if b == 0 else OPERATIONS)
    return on_dims(a, b), lambda point: on_ints(left(point), right(point))


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_match_ints_and_keep_to_their_bounds(seed):
    chooser, compared = random.Random(seed), 0
    points = list(itertools.product([0, 1, 2, 7, 16], [0, 1, 5], [-9, -1, 0, 3]))
    for _ in range(200):
        dim, function = expression(chooser, 3)
        low, high = dims.bounds(dim)
        for point in points:
            try:
                wanted = function(point)
            except ZeroDivisionError:
                continue
            assert low <= evaluate(dim, point) == wanted <= high
            compared += 1
    assert compared > 8000


def test_what_cancels_needs_no_layer():
    assert (N + 3) - N == 3
    assert N * 12 // 4 == 3 * N
    assert N * M * 6 // (2 * M) == 3 * N
    assert (2 * N + 1) % 2 == 1
    assert dims.minimum(N, N + M) == N
    assert dims.maximum(N // 2, 0) == N // 2
    assert dims.if_negative(N, K, M) == M


def test_bounds_see_through_atoms():
    assert dims.bounds(-N % 8) == (0, 7)
    assert dims.bounds(K % 3) == (0, 2)
    assert dims.bounds(N - N // 2)[0] == 0
    assert dims.bounds(N - dims.minimum(N, M))[0] == 0
    assert dims.bounds(dims.clamp(K, -2, 5)) == (-2, 5)


def test_a_dim_knows_what_it_depends_on():
    assert dims.uses_batch(dims.minimum(N, M)) and not dims.uses_batch(M + K)
    assert dims.uses_data(M // K) and not dims.uses_data(N * M + K - K)


def test_a_run_time_dim_is_no_truth_value_and_no_float():
    with pytest.raises(TypeError, match="truth value"):
        bool(N)
    with pytest.raises(TypeError, match="float"):
        N * 0.5


def test_only_a_minimum_gives_data_a_ceiling():
    def has_ceiling(dim):
        return dims.has_ceiling(dim, lambda atom: atom.op == "ELEMENT")

    assert all(map(has_ceiling, [N * M, dims.minimum(K, N), dims.clamp(K, 0, N) * M // 2, N - dims.maximum(K, 0)]))
    assert not any(map(has_ceiling, [K, K // 2, dims.maximum(K, 0), N - dims.minimum(K, N)]))
    assert [evaluate(dims.pinned(K, N), (5, 0, k)) for k in (-3, 2, 9)] == [0, 2, 5]
