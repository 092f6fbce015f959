"""What converters are written in."""

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.graph import loops
from tftrt_dyn.graph.ir import Graph, Node
from tftrt_dyn.network import dims, dtypes
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.dtypes import bfloat16, boolean, float16, float32, int32, int64
from tftrt_dyn.network.network import Network
from tftrt_dyn.network.registry import Precision, register_converter
from tftrt_dyn.network.value import Value
from tftrt_dyn.network.window import Window

__all__ = [
    "Dim",
    "Graph",
    "Network",
    "Node",
    "Precision",
    "Unsupported",
    "Value",
    "Window",
    "bfloat16",
    "boolean",
    "dims",
    "dtypes",
    "float16",
    "float32",
    "int32",
    "int64",
    "loops",
    "register_converter",
]
