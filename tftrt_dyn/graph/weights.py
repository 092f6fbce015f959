"""The asset that holds large constants, for a segment's TensorFlow ops and for making its network again.

The ops cannot read the model's variables instead: each captured variable adds to the cost of every call.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.manifest import Asset
from tftrt_dyn.graph.ir import Graph, Node

_ALIGNMENT = 64
_LARGEST_EMBEDDED_BYTES = 1 << 14


def is_weight(node: Node) -> bool:
    if node.value is None or node.pinned or node.outputs[0].dtype in (tf.string, tf.int32):
        return False  # TensorFlow keeps strings and int32 on the host, so they stay in the graph.
    return node.value.nbytes > _LARGEST_EMBEDDED_BYTES


class WeightFile:
    def __init__(self, folder: Path, graphs: Iterable[Graph]) -> None:
        self._offsets: dict[int, tuple[int, np.ndarray]] = {}
        digest, partial = hashlib.sha256(), folder / "tftrt_dyn.partial"
        with partial.open("wb") as file:
            for node in (node for graph in graphs for node in graph.all_nodes() if is_weight(node)):
                if node.value is not None and id(node.value) not in self._offsets:
                    self._offsets[id(node.value)] = file.tell(), node.value
                    for part in (node.value.reshape(-1).view(np.uint8).data, bytes(-node.value.nbytes % _ALIGNMENT)):
                        file.write(part)
                        digest.update(part)
        self.asset = Asset.named(digest.hexdigest(), "weights")
        partial.rename(self.asset.path(folder))

    def offset(self, node: Node) -> int:
        return self._offsets[id(node.value)][0]
