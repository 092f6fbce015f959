"""What loops and conditionals share: which tensors and guards belong to a body, and which sizes may leave it."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dataflow import Dataflow, atoms_of, may_be_equal, slope_of
from tftrt_dyn.network.dims import Dim, Sym
from tftrt_dyn.network.dtypes import boolean, int32
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.value import Value

_NEVER_COPIES = ("SHAPE", "ACTIVATION", "SOFTMAX", "MATRIX_MULTIPLY", "CONVOLUTION")


@dataclass
class Counter:
    """A counted loop's index, as a tensor and as a dim that is less than `count`."""

    index: Value
    dim: Sym
    count: Dim


@dataclass
class Scope:
    outer_guards: list[Value]
    entries: set[str] = field(default_factory=set)  # The tensors by which data enters the body.
    guards: list[Value] = field(default_factory=list)
    varying: dict[Value, bool] = field(default_factory=dict)  # What `varies_in_body` has found.
    running: Value | None = None  # False where the body is skipped. TensorRT hoists what ignores the entries.
    counter: Counter | None = None
    is_branch: bool = False


class Scopes(Reduction):
    """TensorRT scopes layers by data flow, so a cached tensor that ignores a body's entries may be used anywhere."""

    _scopes: tuple[Scope, ...] = ()

    def restart(self) -> None:
        super().restart()
        self._dataflow = Dataflow(self.definition)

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

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[Scope]:
        """The layers added meanwhile always run, but their guards count only where the scalar `condition` holds."""
        with self._scope() as scope:
            scope.running = condition
            yield scope
        if scope.guards and not (condition.is_constant and not condition.array):
            self.guards.append(~condition | self.all_of(scope.guards))

    def opaque(self, x: Value) -> Value:
        """`x` as a tensor, so that nothing computed from it folds on the host."""
        return x if x.array is None else self.emit(self.definition.add_identity(self.tensor(x)), x.shape)

    def conform(self, x: Value, shape: Sequence[Dim], what: str) -> Value:
        """`x` under the symbols of `shape`, which must be its shape for the reason `what`."""

        def fits(a: Dim, b: Dim) -> bool:
            return may_be_equal(a, b) or (1 in (a, b) and not self.ratios.isdisjoint((a, b)))

        if x.rank != len(shape) or not all(map(fits, x.shape, shape)):
            raise Unsupported(f"{what}, but a size changes between {list(shape)} and {list(x.shape)}")
        self.require_dims([*shape, *x.shape], [*x.shape, *shape], what)
        return self.reshape(x, shape)

    def require_dims(self, low: Sequence[Dim], high: Sequence[Dim], what: str, harmless: bool = False) -> None:
        gaps = [b - a for a, b in zip(low, high, strict=True) if dims.bounds(self._least(b - a))[0] < 0]
        super().require_dims([0] * len(gaps), gaps, what, harmless)

    def _least(self, dim: Dim) -> Dim:
        """`dim` in the last iteration, where it falls as a loop's index grows."""
        for counter in (scope.counter for scope in reversed(self._scopes) if scope.counter):
            if (slope := slope_of(dim, counter.dim)) is not None and slope < 0:
                dim = dim + slope * (counter.count - 1 - counter.dim)
        return dim

    def _materialise(self, value: Value) -> Any:
        if value.is_symbolic and (value.rank, value.dtype) == (0, int32):
            for scope in self._scopes:
                if scope.counter and value.as_dims() == [scope.counter.dim]:
                    return self.tensor(scope.counter.index)
        return super()._materialise(value)

    def enter(self, scope: Scope, layer: Any, shape: Sequence[Dim]) -> Value:
        value = self.emit(layer, shape)
        scope.entries.add(self.tensor(value).name)
        return value

    def for_boundary(self, x: Value) -> Value:
        """Booleans cross a body's boundary as integers: a plan with a boolean constant there does not load."""
        return self.cast(x, int32) if x.dtype == boolean else x

    def from_boundary(self, x: Value, dtype: Any) -> Value:
        return x > 0 if dtype == boolean else x

    def all_of(self, conditions: Iterable[Value]) -> Value:
        conditions = list(conditions)
        return functools.reduce(operator.and_, conditions) if conditions else self.constant(True)

    def _may_run(self) -> list[Value]:
        """The conditions under which TensorFlow would get as far as the layers being added."""
        running = [scope.running for scope in self._scopes if scope.running is not None]
        return [*running, *(guard for scope in self._scopes for guard in scope.outer_guards), *self.guards]

    def emit(self, layer: Any, shape: Sequence[Dim | None] | None = None, port: int = 0) -> Value:
        value = super().emit(layer, shape, port)
        sources = {atom.args[0] for size in value.shape for atom in atoms_of(size) if atom.op == "ELEMENT"}
        if self._scopes and any(map(self.varies_in_body, sources)):
            raise Unsupported("inside a loop or branch a tensor's shape must not depend on data or on the counter")
        self.size_sources |= sources
        return value

    def varies_in_body(self, value: Value) -> bool:
        """Whether the contents of `value` depend on what enters the loops and branches being added."""
        entries = {name for scope in self._scopes for name in scope.entries}
        if not entries:
            return False
        known = self._scopes[-1].varying
        if value not in known:
            known[value] = self._reaches(value, entries)
        return known[value]

    def may_be_copy(self, value: Value, sources: Iterable[Value]) -> bool:
        """Whether TensorRT could simplify `value` to one of `sources`, or to a part or rearrangement of one."""
        return self._reaches(value, {self.tensor(source).name for source in sources}, _NEVER_COPIES)

    def has_sizes_from(self, inputs: set[str]) -> bool:
        """Whether the size of some tensor depends on the contents of these network inputs."""
        return any(self._reaches(value, inputs) for value in self.size_sources)

    def depends_on_data(self, value: Value) -> bool:
        """False for what follows from constants and from the shapes of tensors."""
        return self._reaches(value, None)

    def comes_from_products(self, value: Value) -> bool:
        """Whether data reaches `value` only through heavy layers, which each library rounds in its own way."""
        return not self._reaches(value, None, ("SHAPE", "CONVOLUTION", "MATRIX_MULTIPLY"))

    def _reaches(self, value: Value, sources: set[str] | None, barriers: Sequence[str] = ("SHAPE",)) -> bool:
        with self.keeping_examples_apart():
            return not value.is_constant and self._dataflow.reaches(self.tensor(value), sources, barriers)

    def outside(self, scope: Scope, shape: Sequence[Dim]) -> list[Dim | None]:
        """`shape` with None for each size that is read off a tensor of the body."""
        return [
            None if any(self._reaches(atom.args[0], scope.entries, ()) for atom in atoms_of(size)) else size
            for size in shape
        ]
