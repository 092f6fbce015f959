"""Loops and conditionals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tftrt_dyn.engine.backend import NUMPY_DTYPES
from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dataflow import slope_of
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.dtypes import FLOATS, int32
from tftrt_dyn.network.loop import Loop
from tftrt_dyn.network.scopes import Counter, Scope, Scopes
from tftrt_dyn.network.value import Value

Body = Callable[[list[Value]], Sequence[Value]]
Step = Callable[[Value, list[Value]], tuple[Sequence[Value], Sequence[Value]]]
_MOST_EXPANDED = 1024


class Control(Scopes):
    def while_loop(
        self, condition: Callable[[list[Value]], Value], body: Body, initial: Sequence[Value], rare: bool = False
    ) -> list[Value]:
        """Replace the values by `body(values)` while the scalar `condition(values)` holds. They keep their shapes.

        A failed guard, in the loop or before it, ends the loop: its values may never meet the condition.
        Mark a loop `rare` if most calls never enter it: they are then served by a twin plan that has no loop.
        """
        if rare and not self.in_body:
            self.has_rare_loop = True
            if self.optimistic:
                self.require(~condition(list(initial)), "no iteration of a rare loop")
                return list(initial)
        first = self.all_of([condition(list(initial)), *self._may_run()])
        with self._scope() as scope:
            loop = Loop(self, scope)
            going = scope.running = loop.carry(first)
            loop.limit("WHILE", going)
            states = [loop.carry(x) for x in initial]
            following = list(body(list(states)))
            holds = condition(following)
            loop.update_all(states, following, [holds])
            loop.update(going, self.all_of([holds, *scope.guards]))
            loop.export_guards()
            return [loop.last(state) for state in states]

    def for_loop(self, count: Dim, step: Step, initial: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """Run `values, items = step(index, values)` for each int32 scalar `index` below `count`, which may be 0.

        Returns the last values, and each of the items of all iterations, stacked along a new first axis.
        """
        length = self.from_dims(count, int32)
        with self._scope() as scope:
            loop = Loop(self, scope)
            loop.limit("COUNT", length)
            index = loop.carry(self.constant(0, int32))
            scope.counter = Counter(index, dims.atom("ELEMENT", (index, 0), (0, math.inf)), count)
            loop.update(index, index + 1)
            scope.running = index < length
            states = [loop.carry(x) for x in initial]
            following, items = step(index, list(states))
            loop.update_all(states, following, items)
            loop.export_guards()
            return [loop.last(state) for state in states], [loop.stacked(item, count, length) for item in items]

    def as_linear(self, value: Value, index: Value) -> tuple[Dim, int] | None:
        """`start, step` if an integer scalar is `start + step * index` in each iteration of the current `for_loop`."""
        if value.array is None:
            return None
        [dim], [variable] = value.as_dims(), index.as_dims()
        step = slope_of(dim, variable)
        if step is None or None in self.outside(self._scopes[-1], [dim - step * variable]):
            return None
        return dim - step * variable, step

    def cond(
        self, predicate: Value, then: Body, otherwise: Body, arguments: Sequence[Value], lazy: bool = True
    ) -> list[Value]:
        """`then(arguments)` if the scalar `predicate` holds, else `otherwise(arguments)`.

        Only what is computed from `arguments` is skipped, and only if all sizes are known. Without `lazy` nothing
        is, which saves a wait for the GPU.
        Where the results differ in size, and the predicate depends on data, so does the size of the result.
        """
        if predicate.is_constant:
            return list((then if predicate.array else otherwise)(list(arguments)))
        if not (lazy and self._can_skip(predicate, arguments)):
            results = []
            for body, taken in ((then, predicate), (otherwise, ~predicate)):
                with self.only_if(taken) as scope:
                    # As entries, the arguments decide no tensor's size, which could be anything in the other branch.
                    results.append(body([self._through(scope, x) if lazy else x for x in arguments]))
                    for x in results[-1] if lazy else ():
                        if x.array is None:
                            self.tensor(x)  # Refuses a result whose size depends on data.
            return [
                self._merge(predicate, a, b, [a.shape, b.shape], functools.partial(self.select, predicate))
                for a, b in zip(*results, strict=True)
            ]
        return self._conditional(predicate, then, otherwise, arguments)

    def _through(self, scope: Scope, x: Value) -> Value:
        return x if x.array is not None else self.enter(scope, self.definition.add_identity(self.tensor(x)), x.shape)

    def _can_skip(self, predicate: Value, arguments: Sequence[Value]) -> bool:
        """With an unknown size, a conditional may ask for more memory than the GPU has.

        Nested conditionals may not build. TensorRT also expands a condition on integer inputs element by element,
        and overflows its stack on large ones.
        """
        self.tensor(predicate)
        inputs = self.input_tensors
        if not all(dims.is_static(x.shape) for x in arguments) or any(-1 in tuple(x.shape) for x in inputs):
            return False
        integers = [x for x in inputs if NUMPY_DTYPES[x.dtype.name] not in FLOATS]
        risky = {x.name for x in integers if math.prod(x.shape) > _MOST_EXPANDED}
        return not any(scope.is_branch for scope in self._scopes) and not self._reaches(predicate, risky)

    def _conditional(self, predicate: Value, then: Body, otherwise: Body, arguments: Sequence[Value]) -> list[Value]:
        conditional = self.definition.add_if_conditional()
        conditional.set_condition(self.tensor(predicate))
        results, shapes = [], []
        for body, taken in ((then, predicate), (otherwise, ~predicate)):
            with self._scope() as scope:
                scope.running, scope.is_branch = taken, True
                entered = [
                    x if x.array is not None else self.enter(scope, conditional.add_input(self.tensor(x)), x.shape)
                    for x in arguments
                ]
                results.append([*body(entered), self.all_of(scope.guards)])
                shapes.append([self.outside(scope, x.shape) for x in results[-1]])

        def join(a: Value, b: Value) -> Value:
            shape = [m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)]
            layer = conditional.add_output(*(self.tensor(self.for_boundary(x)) for x in (a, b)))
            return self.from_boundary(self.emit(layer, shape), a.dtype)

        outputs = [self._merge(predicate, a, b, both, join) for a, b, *both in zip(*results, *shapes, strict=True)]
        self.require(outputs.pop(), "its branches' conditions to hold")
        return outputs

    def _merge(
        self, predicate: Value, a: Value, b: Value, shapes: Sequence[Any], join: Callable[[Value, Value], Value]
    ) -> Value:
        """One result from the two branches'. `shapes` holds theirs, as far as they are known outside the branches."""
        if a.rank != b.rank or a.dtype != b.dtype:
            raise Unsupported(f"branches must give results of one rank and type, not {a} and {b}")
        if a is b or (a.array is not None and b.array is not None and np.array_equal(a.array, b.array)):
            return a
        if a.shape == b.shape or None in [*shapes[0], *shapes[1]]:
            return join(a, b)
        if self.in_body and self.depends_on_data(predicate):
            raise Unsupported(f"inside a loop or branch, data must not choose between the shapes of {a} and {b}")
        # Padding both to one shape and cutting the result back keeps its sizes in the shape algebra.
        room = [dims.maximum(m, n) for m, n in zip(a.shape, b.shape, strict=True)]
        joined = join(*(self.slice(x, [0] * x.rank, room, mode="FILL") for x in (a, b)))
        shape = [
            m if m == n else dims.clamp(self.select(predicate, m, n).as_dims()[0], 0, most)  # Bounds the buffer.
            for m, n, most in zip(a.shape, b.shape, room, strict=True)
        ]
        return self.slice(joined, [0] * a.rank, shape)
