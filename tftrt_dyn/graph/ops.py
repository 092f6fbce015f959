"""What TensorFlow's op registry says of an op, and its attributes as Python values."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.python.framework import op_def_registry

from tftrt_dyn.errors import ConversionError

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
BODY_ATTRS = {
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
    **dict.fromkeys(LOOPS, ("cond", "body")),
}
FUSED_PREFIX = "_Fused_"  # Marks the ops that fusion passes make up; only converters see them.


@functools.cache
def op_def(op: str) -> Any:
    found = op_def_registry.get(op)
    if found is None:
        raise ConversionError(
            f"The model uses the op {op!r}, which is not registered. Import the library that defines it first."
        )
    return found


def is_stateful(op: str) -> bool:
    return not op.startswith(FUSED_PREFIX) and op_def(op).is_stateful


def takes_refs(op: str) -> bool:
    """Whether an op takes a TF1 variable by reference, and so may write it."""
    return any(arg.is_ref for arg in op_def(op).input_arg)


def default_attrs(op: str) -> dict[str, Any]:
    if op.startswith(FUSED_PREFIX):
        return {}
    return {attr.name: attr.default_value for attr in op_def(op).attr if attr.HasField("default_value")}


def output_ports(op: str, attrs: Mapping[str, Any]) -> list[tuple[str, tf.DType]]:
    """Each output's name inside a function, such as `output:1`, and its type."""
    ports = []
    for arg in op_def(op).output_arg:
        if arg.type_list_attr:
            types = list(attrs[arg.type_list_attr].list.type)
        else:
            types = [arg.type or attrs[arg.type_attr].type] * (attrs[arg.number_attr].i if arg.number_attr else 1)
        ports += [(f"{arg.name}:{index}", tf.as_dtype(dtype).base_dtype) for index, dtype in enumerate(types)]
    return ports


def called_functions(attrs: Mapping[str, Any]) -> list[str]:
    return [func.name for attr in attrs.values() for func in (attr.func, *attr.list.func) if func.name]


def decode_shape(proto: Any) -> tuple[int | None, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


_DECODERS = {
    "s": lambda text: text.decode(errors="surrogateescape"),
    "type": lambda enum: np.dtype(tf.as_dtype(enum).as_numpy_dtype),
    "shape": decode_shape,
    "tensor": tf.make_ndarray,
}


def decode_attr(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind not in ("list", None):
        return _DECODERS.get(kind, lambda plain: plain)(getattr(attr, kind))
    fields = attr.list.ListFields()
    return [_DECODERS.get(field.name, lambda plain: plain)(item) for field, items in fields for item in items]


def _encode_item(value: Any) -> tuple[str, Any]:
    if isinstance(value, bool | np.bool_):
        return "b", bool(value)
    if isinstance(value, int | np.integer):
        return "i", int(value)
    if isinstance(value, float | np.floating):
        return "f", float(value)
    if isinstance(value, str | bytes):
        return "s", value.encode() if isinstance(value, str) else value
    if isinstance(value, tf.TensorShape):
        return "shape", value.as_proto()
    return "type", tf.as_dtype(value).as_datatype_enum


def encode_attr(value: Any) -> Any:
    if isinstance(value, AttrValue):
        return value
    if not isinstance(value, list | tuple):
        return AttrValue(**dict([_encode_item(value)]))
    items = [_encode_item(item) for item in value]
    return AttrValue(list=AttrValue.ListValue(**({items[0][0]: [item for _, item in items]} if items else {})))


def function_attr(name: str) -> Any:
    return AttrValue(func={"name": name})
