"""What loops and conditionals share: which tensors and guards belong to a body, and which sizes may leave it."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network.dataflow import Dataflow, atoms_of
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.value import Value


@dataclass
class Scope:
    outer_guards: list[Value]
    entries: set[str] = field(default_factory=set)  # The tensors by which data enters the body.
    guards: list[Value] = field(default_factory=list)
    running: Value | None = None  # False where the body is skipped. TensorRT hoists what ignores the entries.


class Scopes(Reduction):
    """TensorRT scopes layers by data flow, so a cached tensor that ignores a body's entries may be used anywhere."""

    _scopes: tuple[Scope, ...] = ()

    def restart(self) -> None:
        super().restart()
        self._dataflow = Dataflow(self.trt, self.definition)

    @property
    def in_body(self) -> bool:
        """Whether a loop's or conditional's body is being added. No shape may depend on data there."""
        return bool(self._scopes)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[Scope]:
        scope, outer = Scope(self.guards), self._scopes
        self.guards, self._scopes = scope.guards, (*outer, scope)
        try:
            yield scope
        finally:
            self.guards, self._scopes = scope.outer_guards, outer

    def _enter(self, scope: Scope, layer: Any, shape: Sequence[Dim]) -> Value:
        value = self.emit(layer, shape)
        scope.entries.add(self.tensor(value).name)
        return value

    def _all(self, conditions: Iterable[Value]) -> Value:
        conditions = list(conditions)
        return functools.reduce(operator.and_, conditions) if conditions else self.constant(True)

    def _may_run(self) -> list[Value]:
        """The conditions under which TensorFlow would get as far as the layers being added."""
        running = [scope.running for scope in self._scopes if scope.running is not None]
        return [*running, *(guard for scope in self._scopes for guard in scope.outer_guards), *self.guards]

    def emit(self, layer: Any, shape: Sequence[Dim | None] | None = None, port: int = 0) -> Value:
        value = super().emit(layer, shape, port)
        if self._scopes:
            sources = {atom.args[0] for size in value.shape for atom in atoms_of(size) if atom.op == "ELEMENT"}
            if any(map(self.varies_in_body, sources)):
                raise Unsupported("inside a loop or branch a tensor's shape must not depend on data or on the counter")
        return value

    def varies_in_body(self, value: Value) -> bool:
        """Whether the contents of `value` depend on what enters the loops and branches being added."""
        entries = {name for scope in self._scopes for name in scope.entries}
        return bool(entries) and self._reaches(value, entries)

    def depends_on_data(self, value: Value) -> bool:
        """False for what follows from constants and from the shapes of tensors."""
        return self._reaches(value, None)

    def _reaches(self, value: Value, sources: set[str] | None, through_shapes: bool = False) -> bool:
        mixed = self.mixes_batch
        found = not value.is_constant and self._dataflow.reaches(self.tensor(value), sources, through_shapes)
        self.mixes_batch = mixed
        return found

    def _outside(self, scope: Scope, shape: Sequence[Dim]) -> list[Dim | None]:
        """`shape` with None for each size that is read off a tensor of the body."""
        return [
            None if any(self._reaches(atom.args[0], scope.entries, True) for atom in atoms_of(size)) else size
            for size in shape
        ]
