"""Loops and conditionals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dataflow import atoms_of
from tftrt_dyn.network.dims import Dim, Sym
from tftrt_dyn.network.dtypes import int32
from tftrt_dyn.network.scopes import Scope, Scopes
from tftrt_dyn.network.value import Value

Body = Callable[[list[Value]], Sequence[Value]]
Step = Callable[[Value, list[Value]], tuple[Sequence[Value], Sequence[Value]]]


def may_be_equal(a: Dim, b: Dim) -> bool:
    """Whether two dims look like two names for one size, and not like a size and a change to it."""
    if not (isinstance(a, Sym) and isinstance(b, Sym)) or a == b:
        return a == b
    is_name = any(list(size.terms.items()) == [((next(atoms_of(size)),), 1)] for size in (a, b))
    return is_name and not set(atoms_of(a)) & set(atoms_of(b))


class Loop:
    """A TensorRT loop under construction."""

    def __init__(self, net: Control, scope: Scope) -> None:
        self._net, self._scope, self.layers = net, scope, net.definition.add_loop()
        self._recurrences: dict[Value, Any] = {}

    def carry(self, initial: Value) -> Value:
        """A variable of the loop, as an iteration finds it."""
        layer = self.layers.add_recurrence(self._net.tensor(initial))
        state = self._net._enter(self._scope, layer, initial.shape)
        self._recurrences[state] = layer
        return state

    def update(self, state: Value, following: Value) -> None:
        net = self._net
        if following.dtype != state.dtype:
            raise Unsupported(f"a loop's variable must keep its type, but {state} becomes {following}")
        if following.rank != state.rank or not all(map(may_be_equal, state.shape, following.shape)):
            raise Unsupported(f"a loop's variable must keep its shape, but {state} changes size, to {following}")
        net.require_dims([*state.shape, *following.shape], [*following.shape, *state.shape], "a loop's shapes to stay")
        self._recurrences[state].set_input(1, net.tensor(net.reshape(following, state.shape)))

    def last(self, state: Value) -> Value:
        layer = self.layers.add_loop_output(self._net.tensor(state), self._net.trt.LoopOutput.LAST_VALUE)
        return self._net.emit(layer, state.shape)

    def stacked(self, item: Value, count: Dim, length: Any) -> Value:
        layer = self.layers.add_loop_output(self._net.tensor(item), self._net.trt.LoopOutput.CONCATENATE, 0)
        layer.set_input(1, length)
        return self._net.emit(layer, [count, *self._net._outside(self._scope, item.shape)])

    def export_guards(self) -> None:
        """Make one guard outside the loop of those raised in all its iterations."""
        if self._scope.guards:
            held = self.carry(self._net.constant(True))
            self.update(held, self._net._all([held, *self._scope.guards]))
            self._scope.outer_guards.append(self.last(held))


class Control(Scopes):
    def while_loop(
        self, condition: Callable[[list[Value]], Value], body: Body, initial: Sequence[Value]
    ) -> list[Value]:
        """Replace the values by `body(values)` while the scalar `condition(values)` holds. They keep their shapes.

        A failed guard, in the loop or before it, ends the loop: its values may never meet the condition.
        """
        first = self._all([condition(list(initial)), *self._may_run()])
        with self._scope() as scope:
            loop = Loop(self, scope)
            going = scope.running = loop.carry(first)
            loop.layers.add_trip_limit(self.tensor(going), self.trt.TripLimit.WHILE)
            states = [loop.carry(x) for x in initial]
            following = list(body(list(states)))
            for state, value in zip(states, following, strict=True):
                loop.update(state, value)
            loop.update(going, self._all([condition(following), *scope.guards]))
            loop.export_guards()
            return [loop.last(state) for state in states]

    def for_loop(self, count: Dim, step: Step, initial: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """Run `values, items = step(index, values)` for each int32 scalar `index` below `count`, which may be 0.

        Returns the last values, and each of the items of all iterations, stacked along a new first axis.
        """
        length = self.tensor(self.from_dims(count, int32))
        with self._scope() as scope:
            loop = Loop(self, scope)
            loop.layers.add_trip_limit(length, self.trt.TripLimit.COUNT)
            index = loop.carry(self.constant(0, int32))
            scope.running = index < count
            loop.update(index, index + 1)
            states = [loop.carry(x) for x in initial]
            following, items = step(index, list(states))
            for state, value in zip(states, following, strict=True):
                loop.update(state, value)
            loop.export_guards()
            return [loop.last(state) for state in states], [loop.stacked(item, count, length) for item in items]

    def cond(self, predicate: Value, then: Body, otherwise: Body, arguments: Sequence[Value]) -> list[Value]:
        """`then(arguments)` if the scalar `predicate` holds, else `otherwise(arguments)`.

        Only what is computed from `arguments` is skipped. Where the results differ in size, and the predicate depends
        on data, so does the size of the result.
        """
        if predicate.is_constant:
            return list((then if predicate.array else otherwise)(list(arguments)))
        conditional = self.definition.add_if_conditional()
        conditional.set_condition(self.tensor(predicate))
        scopes, results = [], []
        for body, taken in ((then, predicate), (otherwise, ~predicate)):
            with self._scope() as scope:
                scope.running = taken
                entered = [
                    x if x.array is not None else self._enter(scope, conditional.add_input(self.tensor(x)), x.shape)
                    for x in arguments
                ]
                results.append([*body(entered), self._all(scope.guards)])
                scopes.append(scope)
        outputs = [self._merge(conditional, predicate, scopes, pair) for pair in zip(*results, strict=True)]
        self.require(outputs.pop(), "its branches' conditions to hold")
        return outputs

    def _merge(self, conditional: Any, predicate: Value, scopes: Sequence[Scope], pair: Sequence[Value]) -> Value:
        a, b = pair
        if a.rank != b.rank or a.dtype != b.dtype:
            raise Unsupported(f"branches must give results of one rank and type, not {a} and {b}")
        if a.array is not None and b.array is not None and a.shape == b.shape and (a.array == b.array).all():
            return a
        if a.shape == b.shape:
            return self.emit(conditional.add_output(self.tensor(a), self.tensor(b)), a.shape)
        # TensorRT wants one shape from both branches: pad to the larger, and cut the result back.
        sizes: list[Any] = [self._outside(scope, x.shape) for scope, x in zip(scopes, pair, strict=True)]
        if None in sizes[0] + sizes[1]:
            raise Unsupported(f"the branches give {a} and {b}, whose sizes are not known outside them")
        room = [dims.maximum(m, n) for m, n in zip(*sizes, strict=True)]
        padded = [self.tensor(self.slice(x, [0] * x.rank, room, mode="FILL")) for x in pair]
        [taken] = self.cast(predicate, int32).as_dims()
        shape = [n + dims.clamp(taken, 0, 1) * (m - n) for m, n in zip(*sizes, strict=True)]
        return self.slice(self.emit(conditional.add_output(*padded), room), [0] * a.rank, shape)
