"""What fusion passes share."""

from __future__ import annotations

from tftrt_dyn.graph.ir import Ref

HELPER_MARK = "/fused_"


def original(ref: Ref) -> Ref:
    """The tensor of the unfused graph whose values are about as large as this one's."""
    return Ref(ref.node.partition(HELPER_MARK)[0], ref.port)
