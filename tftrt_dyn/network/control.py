"""Loops and conditionals."""

from tftrt_dyn.network.reduction import Reduction


class Control(Reduction):
    pass
