"""While, as a counted loop where counters alone end it, and otherwise as a loop that tests its condition."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tftrt_dyn.converters.carried import Carried, item_shape, rebuilt, rehearse, tensors_of
from tftrt_dyn.converters.list_writes import ListWriter
from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, boolean, dims, int32, loops, register_converter

_MOST_UNROLLED = 4
# Nothing can interrupt an engine. TensorFlow takes over a call that runs longer, and can fail it or time it out.
MOST_ITERATIONS = 100_000


@register_converter(
    "While",
    "StatelessWhile",
    limits="Each variable keeps its shape, merges no unknown size with another, and trades no values with another. "
    "No shape inside depends on data.",
)
def while_(net: Network, node: Node, *initial: Carried) -> list[Carried]:
    written = [at for at in range(len(initial)) if loops.is_only_written(node, at)]
    count = _trip_count(net, node, initial, from_data=bool(written))
    if count is None:
        return _tested(net, node, initial)
    # Even a loop that never runs shows the shape of the items that it would write.
    if isinstance(count, int) and bool(written) <= count <= _MOST_UNROLLED:
        return functools.reduce(lambda values, _: net.call(node.bodies[1], values), range(count), list(initial))
    return _counted(net, node, initial, count, written)


def _trip_count(net: Network, node: Node, initial: Sequence[Carried], from_data: bool) -> Dim | None:
    """The number of iterations, if it is known before the first. Only with `from_data` may a tensor give it."""
    if (found := loops.bounds(node)) is None:
        return None
    steps, counts = loops.counter_steps(node), []
    for bound, limit in zip(found[0], net.call(found[1], initial), strict=True):
        ends, step = [*tensors_of([initial[bound.counter]]), limit], steps[bound.counter]
        if any(x.rank or net.varies_in_body(x) or (x.array is None and not from_data) for x in ends):
            return None
        first, last = (x.as_dims()[0] for x in ends)
        distance = (last - first if step > 0 else first - last) + bound.inclusive
        counts.append(dims.maximum(dims.ceil_div(distance, abs(step)), 0))
    return functools.reduce(dims.minimum, counts)


def _is_merged(size: Dim) -> bool:
    terms = size.terms.items() if isinstance(size, dims.Sym) else ()
    return any((len(atoms) > 1 or factor > 1) and any(atom.op == "SIZE" for atom in atoms) for atoms, factor in terms)


class _Variables:
    """The variables that a loop must carry from one iteration to the next, but for those at `apart`."""

    def __init__(self, net: Network, node: Node, initial: Sequence[Carried], apart: Sequence[int] = ()) -> None:
        self._initial = initial
        self._places = [at for at in range(len(initial)) if at not in apart and not loops.is_invariant(node, at)]
        self._like = self._chosen(initial)
        if any(item_shape(x) is None for x in self._like):
            # The first iteration's values must not fold away a write that a later iteration makes.
            varied = [
                net.opaque(x) if isinstance(x, Value) and not loops.is_invariant(node, at) else x
                for at, x in enumerate(initial)
            ]
            self._like = self._chosen(rehearse(net, node.bodies[1], varied))

    def _chosen(self, values: Sequence[Carried]) -> list[Carried]:
        return [values[at] for at in self._places]

    def tensors(self, values: Sequence[Carried]) -> list[Value]:
        tensors = tensors_of(self._chosen(values), self._like)
        for x in tensors:
            if any(map(_is_merged, x.shape)):  # On the GPU, part of such a variable came out wrong.
                raise Unsupported(f"a loop's variable must not have an unknown size merged with another, as {x} has")
        return tensors

    def values(self, tensors: Sequence[Value], others: Mapping[int, Any] | None = None) -> list[Carried]:
        changed = {**dict(zip(self._places, rebuilt(tensors, self._like), strict=True)), **(others or {})}
        return [changed.get(at, x) for at, x in enumerate(self._initial)]


def _tested(net: Network, node: Node, initial: Sequence[Carried]) -> list[Carried]:
    variables = _Variables(net, node, initial)

    def condition(state: list[Value]) -> Value:
        [result] = net.call(node.bodies[0], variables.values(state[1:]))
        if result.rank:
            raise Unsupported(f"a loop's condition must be a scalar, not {result}")
        return result if result.dtype == boolean else ~net.equal(result, 0)

    def body(state: list[Value]) -> list[Value]:
        net.require(state[0] < MOST_ITERATIONS, "a loop that ends")
        return [state[0] + 1, *variables.tensors(net.call(node.bodies[1], variables.values(state[1:])))]

    return variables.values(net.while_loop(condition, body, [net.constant(0, int32), *variables.tensors(initial)])[1:])


def _counted(net: Network, node: Node, initial: Sequence[Any], count: Dim, written: Sequence[int]) -> list[Carried]:
    # As dims, counters show where the body reads and writes, and that those places are in range.
    steps = {at: step for at, step in loops.counter_steps(node).items() if initial[at].array is not None}
    variables = _Variables(net, node, initial, [*steps, *written])
    writers: dict[int, ListWriter] = {}

    def counters(done: Dim) -> dict[int, Value]:
        return {at: net.from_dims(initial[at].as_dims()[0] + done * n, initial[at].dtype) for at, n in steps.items()}

    def step(index: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        writers.update({at: ListWriter(initial[at], index, count) for at in written})
        results = net.call(node.bodies[1], variables.values(state, {**counters(index.as_dims()[0]), **writers}))
        return variables.tensors(results), [x for writer in writers.values() for x in writer.outputs]

    final, stacked = net.for_loop(count, step, variables.tensors(initial))
    lists = {at: writer.result(*(stacked.pop(0) for _ in writer.outputs)) for at, writer in writers.items()}
    return variables.values(final, {**counters(count), **lists})
