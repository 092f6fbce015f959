"""The one object that converters add layers to."""

from tftrt_dyn.network.control import Control
from tftrt_dyn.network.deconvolution import Deconvolution
from tftrt_dyn.network.lowering import Lowering
from tftrt_dyn.network.padding import Padding
from tftrt_dyn.network.pooling import Pooling


class Network(Control, Deconvolution, Padding, Pooling, Lowering):
    """A strongly typed TensorRT network. Each base class holds one family of layers."""
