"""Which variables a model may write, so that the others can be frozen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.parse import Library, callee

_READERS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")


class WriteAnalysis:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._functions: dict[str, Callable[[str], bool]] = {}

    def writes_argument(self, function_name: str, index: int) -> bool:
        function = self._library[function_name]
        if function_name not in self._functions:
            self._functions[function_name] = self.among(function.node_def)
        return self._functions[function_name](function.signature.input_arg[index].name)

    def among(self, node_defs: Iterable[Any]) -> Callable[[str], bool]:
        """A test of whether these nodes do anything but read the resource that a node or argument gives."""
        users: dict[tuple[str, int], list[tuple[Any, int]]] = defaultdict(list)
        for node in node_defs:
            for index, tensor in enumerate(node.input):
                name, *rest = tensor.split(":")
                users[name, int(rest[-1]) if rest else 0].append((node, index))

        def writes(name: str, port: int = 0) -> bool:
            return any(self._may_write(node, index, writes) for node, index in users.get((name, port), ()))

        return writes

    def _may_write(self, node: Any, index: int, writes: Callable[[str, int], bool]) -> bool:
        if node.op in ("Identity", "IdentityN"):
            return writes(node.name, index)
        if node.op in ops.LOOPS:
            return writes(node.name, index) or self._in_any(ops.called_functions(node.attr), index)
        if (function := callee(node, self._library)) is not None:
            names = [function.signature.name]
        elif node.op in ops.BODY_ATTRS:
            names, index = ops.called_functions(node.attr), index - 1
        else:
            return node.op not in _READERS
        outputs = self._library[names[0]].signature.output_arg
        return any(arg.type == tf.resource.as_datatype_enum for arg in outputs) or self._in_any(names, index)

    def _in_any(self, names: Iterable[str], index: int) -> bool:
        return any(self.writes_argument(name, index) for name in names)

    def written_objects(self, objects: Any) -> set[int]:
        """The nodes of a TF2 object graph that one of its functions may write. Keras's training traces do not count."""
        training = {
            name
            for node in objects.nodes
            for name in node.function.concrete_functions
            if _is_training(node.function.function_spec, objects.concrete_functions[name])
        }
        written = set()
        for name, saved in objects.concrete_functions.items():
            first = len(self._library[name].signature.input_arg) - len(saved.bound_inputs)
            for index, bound in enumerate(saved.bound_inputs if name not in training else (), first):
                if objects.nodes[bound].HasField("variable") and self.writes_argument(name, index):
                    written.add(bound)
        return written


def _is_training(spec: Any, saved: Any) -> bool:
    if len(saved.canonicalized_input_signature.tuple_value.values) != 2:
        return False
    args, kwargs = saved.canonicalized_input_signature.tuple_value.values
    fields = {field.key: field.value for field in spec.fullargspec.named_tuple_value.values}
    names = [name.string_value for name in fields["args"].list_value.values] if "args" in fields else []
    given = dict(zip(names[spec.is_method :], args.tuple_value.values, strict=False)) | {**kwargs.dict_value.fields}
    return "training" in given and given["training"].bool_value
