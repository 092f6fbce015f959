"""The boundary layers of one TensorRT loop."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Sequence
from typing import Any

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.dtypes import int32
from tftrt_dyn.network.scopes import Scope, Scopes
from tftrt_dyn.network.value import Value


class Loop:
    def __init__(self, net: Scopes, scope: Scope) -> None:
        self._net, self._scope, self._loop = net, scope, net.definition.add_loop()
        self._recurrences: dict[Value, tuple[Any, Value]] = {}
        self._reads: dict[Value, list[Value]] = {}

    def limit(self, kind: str, value: Value) -> None:
        self._loop.add_trip_limit(self._net.tensor(value), getattr(self._net.trt.TripLimit, kind))

    def carry(self, initial: Value) -> Value:
        """A variable of the loop, as an iteration finds it."""
        stored = self._stored(initial)
        tensor = self._net.tensor(stored)
        if stored.view:  # The build can fail if a variable starts as a transposition. This makes a plain tensor of it.
            same = self._net.definition.add_elementwise(tensor, tensor, self._net.trt.ElementWiseOperation.MAX)
            tensor = same.get_output(0)
        layer = self._loop.add_recurrence(tensor)
        held = self._net.enter(self._scope, layer, stored.shape)
        state = self._restored(held, initial)
        self._recurrences[state] = layer, held
        return state

    def update_all(self, states: Sequence[Value], following: Sequence[Value], others: Sequence[Value]) -> None:
        """`others` is all else that an iteration computes."""
        net = self._net
        for at, (state, value) in enumerate(zip(states, following, strict=True)):
            rest = [*following[:at], *following[at + 1 :], *others, *self._scope.guards]
            tensors = [net.tensor(x) for x in rest if x.array is None]
            if value.array is None and net.fusing.is_overwritten_early(net.tensor(state), net.tensor(value), tensors):
                value = net.settled(value)
            self.update(state, value)

    def update(self, state: Value, following: Value) -> None:
        net = self._net
        following = net.conform(following, state.shape, "a loop's variable must keep its shape")
        stored = self._stored(following)
        # TensorRT updates variables in place, one by one, so that `a, b = b, a` loses a value. Its optimiser makes
        # copies of more than can be told here, so whatever could become one is multiplied by a 1 that it cannot
        # foresee. That is not enough where variables read each other.
        alike = {x: held for x, (_, held) in self._recurrences.items() if x is not state and x.dtype == state.dtype}
        self._reads[state] = [x for x, held in alike.items() if net.may_be_copy(stored, [held])]
        try:
            graphlib.TopologicalSorter(self._reads).prepare()
        except graphlib.CycleError:
            raise Unsupported("TensorRT gives wrong numbers for loop variables that trade values") from None
        if self._reads[state]:
            stored = stored * net.cast(self._always, stored.dtype)
        self._recurrences[state][0].set_input(1, net.tensor(stored))

    @functools.cached_property
    def _always(self) -> Value:
        count = self.carry(self._net.constant(0, int32))
        self._recurrences.pop(count)[0].set_input(1, self._net.tensor(count + 1))
        return count > -1

    def last(self, state: Value) -> Value:
        net, held = self._net, self._recurrences[state][1]
        layer = self._loop.add_loop_output(net.tensor(held), net.trt.LoopOutput.LAST_VALUE)
        return self._restored(net.emit(layer, held.shape), state)

    def _stored(self, x: Value) -> Value:
        """A batch of matrices is carried as one of vectors, or the build may fail over their differing layouts.

        An unknown size must keep its own axis: merged into another, it gives wrong numbers.
        """
        if x.rank > 2 and dims.is_static(x.shape[-2:]):
            x = self._net.reshape(x, [*x.shape[:-2], dims.product(x.shape[-2:])])
        return self._net.for_boundary(x)

    def _restored(self, stored: Value, like: Value) -> Value:
        return self._net.reshape(self._net.from_boundary(stored, like.dtype), like.shape)

    def stacked(self, item: Value, count: Dim, length: Value) -> Value:
        net = self._net
        layer = self._loop.add_loop_output(net.tensor(net.for_boundary(item)), net.trt.LoopOutput.CONCATENATE, 0)
        layer.set_input(1, net.tensor(length))
        return net.from_boundary(net.emit(layer, [count, *net.outside(self._scope, item.shape)]), item.dtype)

    def export_guards(self) -> None:
        """Make one guard outside the loop of those raised in all its iterations."""
        if self._scope.guards:
            held = self.carry(self._net.constant(True))
            self.update(held, self._net.all_of([held, *self._scope.guards]))
            self._scope.outer_guards.append(self.last(held))
