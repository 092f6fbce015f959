"""A dense layer on a tensor of rank 3 or more, which `tf.tensordot` flattens, multiplies and unflattens."""

from __future__ import annotations

from tftrt_dyn.graph.fusions.matching import All, matches, replace_root
from tftrt_dyn.graph.ir import Graph, Ref

_SOURCE = [("Transpose", "x", "order"), "x"]
_LEADING_DIMS = ("ConcatV2", ("GatherV2", ("Shape", "x"), "leading"), "width")
_FORM = ("Reshape", All(("MatMul", ("Reshape", _SOURCE), "weights"), "product"), [_LEADING_DIMS, "static"])


def fuse_tensordot(graph: Graph) -> None:
    for root in graph:
        for found in matches(graph, Ref(root.name), _FORM):
            product, (dtype, shape) = graph.nodes[found["product"].node], graph.spec(found["x"])
            weights, result = graph.value(found["weights"]), root.outputs[0].shape
            if weights is None or not shape or product["transpose_a"] or product["transpose_b"]:
                continue
            axes = list(range(len(shape)))
            lists = {role: graph.value(found[role]) for role in ("order", "leading") if role in found}
            if (
                result == (*shape[:-1], weights.shape[1])
                and len(shape) > 1
                and shape[-1] == weights.shape[0]
                and ("leading" in found or None not in shape)
                and all(
                    x is not None and x.tolist() == axes[: len(axes) - (role == "leading")] for role, x in lists.items()
                )
            ):
                replace_root(root, "BatchMatMulV2", [found["x"], found["weights"]], T=dtype)
                break
