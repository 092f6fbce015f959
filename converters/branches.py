"""If and Case."""

import functools
from collections.abc import Sequence

from tftrt_dyn.converters.carried import Carried, item_shape, rebuilt, rehearse, tensors_of
from tftrt_dyn.network import Graph, Network, Node, Value, boolean, register_converter

# Running a few of these for nothing costs less than a conditional, which waits for the GPU.
_CHEAP = (
    *("Abs", "Add", "AddV2", "BiasAdd", "Cast", "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd"),
    *("LogicalNot", "LogicalOr", "Maximum", "Minimum", "Mul", "Neg", "NotEqual", "OnesLike", "RealDiv", "Relu"),
    *("SelectV2", "Sigmoid", "Square", "Sub", "Tanh", "ZerosLike"),
)
_MOST_CHEAP_NODES = 8
Branch = Graph | list[Carried]  # A body, or results that are already there.
LIMITS = "The branches' results have one rank, and no shape inside a branch depends on data."


@register_converter("If", "StatelessIf", limits=LIMITS)
def if_(net: Network, node: Node, condition: Value, *arguments: Carried) -> list[Carried]:
    if condition.rank:  # TensorFlow takes any other tensor for true unless it is empty.
        condition = ~net.dims_equal(condition.size, 0)
    return _choose(net, condition if condition.dtype == boolean else ~net.equal(condition, 0), node.bodies, arguments)


@register_converter("Case", "StatelessCase", limits=LIMITS)
def case(net: Network, node: Node, index: Value, *arguments: Carried) -> list[Carried]:
    """A row of conditionals, not a nest. Each replaces the results so far if its branch is the one asked for."""

    def branches_from(number: int) -> list[Carried]:
        bodies, chosen = node.bodies[number:], net.equal(index, number)
        if len(bodies) == 1 or (chosen.is_constant and chosen.array):
            return net.call(bodies[0], arguments)
        if len(bodies) == 2:
            return _choose(net, chosen, bodies, arguments)
        with net.only_if(~chosen):
            later = branches_from(number + 1)
        return _choose(net, chosen, [bodies[0], later], arguments)

    return branches_from(0)


def _choose(net: Network, predicate: Value, branches: Sequence[Branch], arguments: Sequence[Carried]) -> list[Carried]:
    def run(branch: Branch, given: Sequence[Carried]) -> list[Carried]:
        return net.call(branch, given) if isinstance(branch, Graph) else branch

    if predicate.is_constant:
        return run(branches[0 if predicate.array else 1], arguments)
    # Lists that hold no tensor yet stay outside, as constants do.
    held = {at: x if isinstance(x, Value) else x.rows for at, x in enumerate(arguments)}
    entering = {at: x for at, x in held.items() if x is not None}
    like = _fullest_results(net, branches, arguments)

    def body(branch: Branch, tensors: Sequence[Value]) -> list[Value]:
        given = dict(zip(entering, rebuilt(tensors, [arguments[at] for at in entering]), strict=True))
        return tensors_of(run(branch, [given.get(at, x) for at, x in enumerate(arguments)]), like)

    then, otherwise = (functools.partial(body, branch) for branch in branches)
    lazy = any(isinstance(branch, Graph) and not _is_cheap(branch) for branch in branches)
    results = net.cond(predicate, then, otherwise, list(entering.values()), lazy)
    return rebuilt(results, like or results)


def _is_cheap(body: Graph) -> bool:
    ops = [node.op for node in body if node.is_computing and node.op != "Assert"]
    return len(ops) <= _MOST_CHEAP_NODES and all(op in _CHEAP for op in ops)


def _fullest_results(net: Network, branches: Sequence[Branch], arguments: Sequence[Carried]) -> list[Carried] | None:
    """Where the results hold tensor lists: each result from a branch that shows the shape of its items."""
    bodies = [branch for branch in branches if isinstance(branch, Graph)]
    if all(bodies[0].spec(ref).dtype.name != "variant" for ref in bodies[0].outputs):
        return None
    results = [rehearse(net, branch, arguments) if isinstance(branch, Graph) else branch for branch in branches]
    return [max(column, key=lambda x: item_shape(x) is not None) for column in zip(*results, strict=True)]
