"""The boundary layers of one TensorRT loop."""

from __future__ import annotations

from typing import Any

from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.scopes import Scope, Scopes
from tftrt_dyn.network.value import Value


class Loop:
    def __init__(self, net: Scopes, scope: Scope) -> None:
        self._net, self._scope, self._loop = net, scope, net.definition.add_loop()
        self._recurrences: dict[Value, Any] = {}

    def limit(self, kind: str, value: Value) -> None:
        self._loop.add_trip_limit(self._net.tensor(value), getattr(self._net.trt.TripLimit, kind))

    def carry(self, initial: Value) -> Value:
        """A variable of the loop, as an iteration finds it."""
        layer = self._loop.add_recurrence(self._net.tensor(initial))
        state = self._net.enter(self._scope, layer, initial.shape)
        self._recurrences[state] = layer
        return state

    def update(self, state: Value, following: Value) -> None:
        following = self._net.conform(following, state.shape, "a loop's variable must keep its shape")
        self._recurrences[state].set_input(1, self._net.tensor(following))

    def last(self, state: Value) -> Value:
        layer = self._loop.add_loop_output(self._net.tensor(state), self._net.trt.LoopOutput.LAST_VALUE)
        return self._net.emit(layer, state.shape)

    def stacked(self, item: Value, count: Dim, length: Value) -> Value:
        layer = self._loop.add_loop_output(self._net.tensor(item), self._net.trt.LoopOutput.CONCATENATE, 0)
        layer.set_input(1, self._net.tensor(length))
        return self._net.emit(layer, [count, *self._net.outside(self._scope, item.shape)])

    def export_guards(self) -> None:
        """Make one guard outside the loop of those raised in all its iterations."""
        if self._scope.guards:
            held = self.carry(self._net.constant(True))
            self.update(held, self._net.all_of([held, *self._scope.guards]))
            self._scope.outer_guards.append(self.last(held))
