"""The one object that converters add layers to."""

from tftrt_dyn.network.control import Control
from tftrt_dyn.network.linear import Linear
from tftrt_dyn.network.lowering import Lowering
from tftrt_dyn.network.padding import Padding
from tftrt_dyn.network.spatial import Spatial


class Network(Control, Spatial, Padding, Linear, Lowering):
    """A strongly typed TensorRT network. Each base class holds one family of layers."""
