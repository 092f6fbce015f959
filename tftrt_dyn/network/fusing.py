"""What TensorRT-RTX fuses into the kernel that computes a tensor. Two kinds of such kernels give wrong numbers:

- a reduction that reads one tensor at two places, as `sum(abs(x - x[0]))` does;
- one that overwrites a loop's variable, and computes the new value again at other places for another result.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tftrt_dyn.network.dataflow import POINTWISE, Follower, kind_of, union

_MOVES_ITS_FIRST, _MOVES_ALL = ("SHUFFLE", "SLICE"), ("GATHER", "CONCATENATION")
ALWAYS_UNROLLED, _LONGEST_UNROLLED = (2, 3, 4), 6  # A reduction over so few elements becomes slices, or may.


class Reads(NamedTuple):
    """The tensors from which a kernel computes an element, by where it reads them. Each bit stands for a tensor."""

    bit: int  # That of the result. Tensors that TensorRT may find to be equal, and compute once, share one.
    in_place: int = 0
    broadcast: int = 0
    moved: int = 0
    shuffled: int = 0  # Those of the moved ones that only reshapes and transpositions have moved.
    rivals: int = 0  # What moves the same elements as one of those does, in another way.
    twins: int = 0  # The same for two reshapes, as in `x[:, None] - x[None]`. They do no harm unless they are sliced.
    mixer: Any = None  # The first tensor on the way that needs another at two places.


def _may_be_unrolled(sizes: Iterable[Any]) -> bool:
    sizes = list(sizes)
    return all(isinstance(size, int) and size >= 0 for size in sizes) and math.prod(sizes) <= _LONGEST_UNROLLED


class Fusing(Follower):
    def __init__(self, trt: Any, definition: Any) -> None:
        super().__init__(definition)
        self._trt = trt
        self.settled: set[str] = set()  # Tensors that come from a kernel of their own.
        self._reads: dict[str, Reads] = {}
        self._places: dict[str, int] = {}  # The index of the layer that makes each tensor.
        self._bits: dict[tuple[Any, ...], int] = {}
        self._by_shape: dict[tuple[int, ...], int] = defaultdict(int)
        self._moves: dict[int, tuple[str, int]] = {}  # By its bit: the type of a layer, and what it moves.
        self._harmless = 0  # The bits of constants, and of tensors with one element.

    def mixer(self, tensor: Any) -> Any | None:
        """The tensor that would make a reduction of `tensor` the first kind of kernel."""
        self._study()
        return self._of(tensor).mixer

    def is_overwritten_early(self, variable: Any, following: Any, others: Sequence[Any]) -> bool:
        """Whether a loop that also computes `others` could update `variable` in the second kind of kernel."""
        self._study()
        old, new = self._of(variable), self._of(following)
        elsewhere = union(x.broadcast | x.moved for x in map(self._of, others))
        shared = elsewhere & new.in_place & ~old.bit
        return bool(shared) and any(x.bit & shared and x.in_place & old.bit for x in self._reads.values())

    def reroute(self, mixer: Any, detour: Callable[[Any], Any]) -> Any:
        """Make the layers that could be fused with `mixer` read `detour(mixer)`, which is returned."""
        first = self._places[mixer.name]
        layers = [self._definition.get_layer(index) for index in range(first, self._definition.num_layers)]
        readers = [
            (layer, at) for layer in layers for at, x in enumerate(self._fused_inputs(layer)) if x.name == mixer.name
        ]
        stand_in = detour(mixer)
        for layer, at in readers:
            layer.set_input(at, stand_in)
        self._studied = min(self._studied, first + 1)
        return stand_in

    def _study(self) -> None:
        for index, layer in self._new_layers():
            kind = kind_of(layer)
            if (inputs := self._fused_inputs(layer)) or kind == "CONSTANT":
                output = layer.get_output(0)
                recipe = kind, tuple(output.shape), *(self._of(x).bit for x in inputs)
                self._reads[output.name], self._places[output.name] = self._combined(recipe, output, inputs), index

    def _of(self, tensor: Any) -> Reads:
        if tensor.name not in self._reads:
            self._reads[tensor.name] = self._combined(("APART", tuple(tensor.shape), tensor.name), tensor, [])
        return self._reads[tensor.name]

    def _combined(self, recipe: tuple[Any, ...], output: Any, inputs: Sequence[Any]) -> Reads:
        (kind, shape, *_), bit = recipe, self._bits.setdefault(recipe, 1 << len(self._bits))
        self._harmless |= bit * (kind == "CONSTANT" or set(shape) <= {1})
        self._by_shape[shape] |= bit
        in_place, broadcast, moved, shuffled, mixer = bit, 0, 0, 0, None
        for x in inputs:
            reads = self._of(x)
            moved |= reads.moved | (reads.in_place | reads.broadcast) * (kind not in POINTWISE)
            if kind in (*POINTWISE, "SOFTMAX"):
                is_same = tuple(x.shape) == shape
                in_place |= reads.in_place * is_same
                broadcast |= reads.broadcast | reads.in_place * (not is_same)
                shuffled |= reads.shuffled
            elif kind == "SHUFFLE":
                back = reads.shuffled & self._by_shape[shape]  # TensorRT may cancel the way there and back.
                in_place, moved = in_place | back, moved & ~back
                shuffled |= reads.shuffled | reads.in_place
            mixer = mixer or reads.mixer
        rivals = union(self._of(x).rivals for x in inputs)
        twins = union(self._of(x).twins for x in inputs)
        if kind not in POINTWISE and inputs:
            for other, is_shuffle in self._note_move(bit, kind, map(self._of, inputs)).items():
                twins, rivals = (twins | other, rivals) if is_shuffle and kind == "SHUFFLE" else (twins, rivals | other)
            rivals |= twins & moved * (kind != "SHUFFLE")
        is_mixed = ((in_place | broadcast) & moved | (in_place | broadcast | moved) & rivals) & ~self._harmless
        return Reads(bit, in_place, broadcast, moved, shuffled, rivals, twins, mixer or (output if is_mixed else None))

    def _note_move(self, bit: int, kind: str, inputs: Iterable[Reads]) -> dict[int, bool]:
        """The bits of the other layers that move the same tensors, and whether each is a shuffle."""
        sources = union(x.in_place | x.broadcast for x in inputs) & ~self._harmless
        self._moves[bit] = kind, sources
        return {at: other == "SHUFFLE" for at, (other, theirs) in self._moves.items() if theirs & sources and at != bit}

    def _fused_inputs(self, layer: Any) -> list[Any]:
        kind = kind_of(layer)
        if kind in _MOVES_ITS_FIRST and layer.get_output(0).name in self.settled:
            return []
        if kind in ("REDUCE", "SOFTMAX"):
            layer.__class__ = self._trt.IReduceLayer if kind == "REDUCE" else self._trt.ISoftMaxLayer
            x = layer.get_input(0)
            return [x] * _may_be_unrolled(size for axis, size in enumerate(x.shape) if layer.axes >> axis & 1)
        count = 1 if kind in _MOVES_ITS_FIRST else layer.num_inputs * (kind in (*POINTWISE, *_MOVES_ALL))
        return [layer.get_input(index) for index in range(count)]
