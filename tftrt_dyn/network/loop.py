"""The boundary layers of one TensorRT loop."""

from __future__ import annotations

from typing import Any

from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.scopes import Scope, Scopes
from tftrt_dyn.network.value import Value


class Loop:
    def __init__(self, net: Scopes, scope: Scope) -> None:
        self._net, self._scope, self._loop = net, scope, net.definition.add_loop()
        self._recurrences: dict[Value, tuple[Any, Value]] = {}

    def limit(self, kind: str, value: Value) -> None:
        self._loop.add_trip_limit(self._net.tensor(value), getattr(self._net.trt.TripLimit, kind))

    def carry(self, initial: Value) -> Value:
        """A variable of the loop, as an iteration finds it."""
        stored = self._stored(initial)
        layer = self._loop.add_recurrence(self._net.tensor(stored))
        held = self._net.enter(self._scope, layer, stored.shape)
        state = self._restored(held, initial)
        self._recurrences[state] = layer, held
        return state

    def update(self, state: Value, following: Value) -> None:
        layer, held = self._recurrences[state]
        following = self._stored(self._net.conform(following, state.shape, "a loop's variable must keep its shape"))
        layer.set_input(1, self._net.tensor(self._computed(following, held)))

    def last(self, state: Value) -> Value:
        net, held = self._net, self._recurrences[state][1]
        layer = self._loop.add_loop_output(net.tensor(held), net.trt.LoopOutput.LAST_VALUE)
        return self._restored(net.emit(layer, held.shape), state)

    def _stored(self, x: Value) -> Value:
        """A variable is a vector. With more axes, a build fails if its first and later values get different layouts."""
        return self._net.for_boundary(self._net.reshape(x, [x.size]) if x.rank else x)

    def _restored(self, stored: Value, like: Value) -> Value:
        return self._net.reshape(self._net.from_boundary(stored, like.dtype), like.shape)

    def _computed(self, following: Value, held: Value) -> Value:
        """`following` as a new tensor. TensorRT assigns variables one by one, so `a, b = b, a` would lose `a`."""
        running = self._scope.running
        return following if running is None else self._net.select(running, following, held)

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
