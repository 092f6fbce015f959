"""The bridge between values and a TensorRT network definition."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tftrt_dyn.engine import backend
from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims, dtypes
from tftrt_dyn.network.dims import Atom, Dim, Sym
from tftrt_dyn.network.dtypes import float32, int64
from tftrt_dyn.network.value import Value

MAX_RANK = 8


class Core:
    def __init__(self) -> None:
        self.backend = backend.get()
        self.trt = self.backend.trt
        # The type that stands for float32 in the node at hand: a reduced one where the precision plan says so.
        self.float = float32
        # For a node that runs in INT8: the step of its data, then any steps that training gave its weights.
        self.int8_steps: Sequence[float] = ()
        # And how often each channel of its data is first halved, with the weights doubled to match.
        self.int8_halvings: Sequence[int] = ()
        self.has_int8 = False  # Whether any node runs in INT8.
        self.tf32 = True  # Whether float32 products may round their operands to TF32.
        # Set when a result for one example depends on the others, or on how many there are.
        self.mixes_batch = False
        self.optimistic = self.has_rare_loop = False  # See `while_loop`.
        self.bucketed = self.could_be_bucketed = False  # See `Buckets`.
        self.largest_tensor = 0
        self.ratios: set[Dim] = set()  # Sizes that a reshape infers from two unknown ones, which may be the same.
        # Boolean scalars. Where one is false, TensorFlow's ops answer the call.
        self.guards: list[Value] = []
        # A probe of a profile's corners sets this to a list, which collects the harmless guards that fail there.
        self.excused: list[str] | None = None
        self.restart()

    @property
    def input_tensors(self) -> list[Any]:
        return [self.definition.get_input(index) for index in range(self.definition.num_inputs)]

    def restart(self) -> None:
        """Begin a new definition, as an invalid layer spoils the old one. Earlier values return as inputs."""
        self.definition = self.backend.create_network()
        # The constants by their layers' names. TensorRT borrows them until the build ends.
        self.weights: dict[str, np.ndarray] = {}
        self._tensors: dict[Value | Atom | Sym | tuple[Dim, ...], Any] = {}
        self._shapes: dict[Value, Any] = {}
        self.size_sources: set[Value] = set()  # Integer tensors whose elements are the sizes of others.

    def unknown(self, dtype: np.dtype, shape: Sequence[Dim | None], batched: bool = False) -> Value:
        """A value with no layer behind it yet. Each None gets a symbol; with `batched`, the first is the batch."""
        if len(shape) > MAX_RANK:
            raise Unsupported(f"TensorRT's tensors have at most {MAX_RANK} dimensions, not {len(shape)}")
        value = Value(self, dtype, ())
        value.shape = tuple(
            dims.atom("SIZE", (value, axis), (0, math.inf), batched and axis == 0) if size is None else size
            for axis, size in enumerate(shape)
        )
        return value

    def add_input(self, name: str, value: Value) -> Any:
        shape = [-1 if isinstance(size, Sym) else size for size in value.shape]
        self._tensors[value] = self.definition.add_input(name, self.backend.dtype(value.dtype), shape)
        return self._tensors[value]

    def constant(self, contents: Any, dtype: Any = None) -> Value:
        array = np.asarray(contents)
        array = array.astype(dtypes.stored(array.dtype if dtype is None else dtype), copy=False)
        return Value(self, array.dtype, array.shape, array)

    def from_dims(self, contents: Any, dtype: np.dtype = int64) -> Value:
        """An integer value from a dim, or from nested lists of dims."""
        array = np.array(contents, object)
        return (
            self.constant(array.astype(int64), dtype)
            if dims.is_static(array.flat)
            else Value(self, dtype, array.shape, array)
        )

    def on_host(self, array: Any, dtype: np.dtype) -> Value:
        """The value for what numpy made of other values' `array`s."""
        array = np.asarray(array)
        is_dims = array.dtype == object and dtype in dtypes.INTEGERS
        return self.from_dims(array, dtype) if is_dims else self.constant(array, dtype)

    def emit(self, layer: Any, shape: Sequence[Dim | None] | None = None, port: int = 0) -> Value:
        """A new layer's output. `shape` says which symbols its unknown dims are, where the caller knows."""
        tensor, found = self._output(layer, port)
        expected = shape or [None] * len(found)
        sizes = [hint if size < 0 else size for size, hint in zip(found, expected, strict=True)]
        value = self.unknown(backend.NUMPY_DTYPES[tensor.dtype.name], sizes)
        self._tensors[value] = tensor
        self.largest_tensor = max(self.largest_tensor, math.prod(size for size in sizes if isinstance(size, int)))
        return value

    def _output(self, layer: Any, port: int = 0) -> tuple[Any, tuple[int, ...]]:
        try:
            tensor = layer.get_output(port)
            return tensor, tuple(tensor.shape)
        except (AttributeError, RuntimeError, ValueError):  # No layer, or one that fails validation.
            reason = self.backend.take_error()
            self.restart()
            raise Unsupported(f"TensorRT rejects a layer: {reason}") from None

    def tensor(self, value: Value) -> Any:
        """The TensorRT tensor of a value. Constants, dims and pending transpositions become layers here."""
        if value.array is not None and value.is_symbolic:
            self.along(value.array.flat)
        if value not in self._tensors:
            self._tensors[value] = self._materialise(value)
        return self._tensors[value]

    def _materialise(self, value: Value) -> Any:
        if value.dtype not in backend.DTYPE_NAMES:
            raise Unsupported(f"TensorRT has no {value.dtype.name} tensors")
        if value.view:
            layer = self.definition.add_shuffle(self.tensor(value.view[0]))
            layer.first_transpose = value.view[1]
        elif value.is_symbolic:
            flat = self.definition.add_cast(self.shape_tensor(value.as_dims()), self.backend.dtype(value.dtype))
            layer = self.definition.add_shuffle(flat.get_output(0))
            layer.reshape_dims = value.shape
        elif value.array is not None:
            return self._constant_tensor(value.array)
        else:
            return self.add_input(f"unknown{self.definition.num_inputs}", value)
        return self._output(layer)[0]

    def borrow(self, array: np.ndarray) -> Any:
        """Weights that point into `array`, which must be contiguous and be kept in `weights`."""
        return self.trt.Weights(self.backend.dtype(array.dtype), array.ctypes.data if array.size else 0, array.size)

    def _constant_tensor(self, array: np.ndarray) -> Any:
        if array.ndim > MAX_RANK:
            raise Unsupported(f"TensorRT's tensors have at most {MAX_RANK} dimensions, not {array.ndim}")
        array = np.asarray(array, order="C")
        layer = self.definition.add_constant(array.shape, self.borrow(array))
        tensor = self._output(layer)[0]
        self.weights[layer.name] = array
        return tensor

    def shape_tensor(self, sizes: Sequence[Dim]) -> Any:
        """A TensorRT int64 vector, for a layer's shape input."""
        key = tuple(sizes)
        if key not in self._tensors:
            if dims.is_static(key):
                self._tensors[key] = self._constant_tensor(np.array(key, int64))
            else:
                parts = [self._dim_tensor(size) for size in key]
                self._tensors[key] = self._output(self.definition.add_concatenation(parts))[0]
        return self._tensors[key]

    def set_dims(self, layer: Any, attribute: str, index: int, sizes: Sequence[Dim]) -> None:
        """Give a layer static dims where they are known, and otherwise a shape tensor as input `index`."""
        if dims.is_static(sizes):
            setattr(layer, attribute, list(sizes))
        else:
            layer.set_input(index, self.shape_tensor(sizes))

    def _dim_tensor(self, dim: Dim) -> Any:
        if not isinstance(dim, Sym):
            return self.shape_tensor([dim])
        if dim not in self._tensors:
            terms = [
                self._combine("PROD", [*map(self._atom_tensor, atoms), *[self._dim_tensor(n)] * (n != 1 or not atoms)])
                for atoms, n in dim.terms.items()
            ]
            self._tensors[dim] = self._combine("SUM", terms)
        return self._tensors[dim]

    def _combine(self, op: str, tensors: Iterable[Any]) -> Any:
        operation = getattr(self.trt.ElementWiseOperation, op)
        return functools.reduce(lambda a, b: self.definition.add_elementwise(a, b, operation).get_output(0), tensors)

    def _atom_tensor(self, atom: Atom) -> Any:
        if atom not in self._tensors:
            if atom.op in ("SIZE", "ELEMENT"):
                source, index = atom.args
                vector = self._shape_of(source) if atom.op == "SIZE" else self._elements_of(source)
                self._tensors[atom] = self.definition.add_slice(vector, [index], [1], [1]).get_output(0)
            else:
                self._tensors[atom] = self._combine(atom.op, map(self._dim_tensor, atom.args))
        return self._tensors[atom]

    def _shape_of(self, value: Value) -> Any:
        if value not in self._shapes:
            self._shapes[value] = self.definition.add_shape(self.tensor(value)).get_output(0)
        return self._shapes[value]

    def _elements_of(self, value: Value) -> Any:
        self.along(value.shape)
        flat = self.definition.add_shuffle(self.tensor(value))
        flat.reshape_dims = [value.size]
        return self.definition.add_cast(flat.get_output(0), self.backend.dtype(int64)).get_output(0)

    def along(self, sizes: Iterable[Dim]) -> None:
        """Note that a layer works along axes of these sizes, or uses the sizes as numbers."""
        self.mixes_batch = self.mixes_batch or any(map(dims.uses_batch, sizes))

    @contextlib.contextmanager
    def keeping_examples_apart(self) -> Iterator[None]:
        """For layers that work along the batch axis, although no example's result depends on another through them."""
        mixed = self.mixes_batch
        yield
        self.mixes_batch = mixed
