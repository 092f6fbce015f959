"""Convolution, pooling and resizing layers."""

from tftrt_dyn.network.reduction import Reduction


class Spatial(Reduction):
    pass
