"""Layer normalisation over the last axis, as Keras 3, tf-keras, `tf.nn` and hand-written models spell it."""

from __future__ import annotations

import numpy as np

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import All, Bindings, Pattern, helper_name, matches, replace_root, scalar
from tftrt_dyn.graph.ir import Graph, Node, Ref, constant


def _is_over_last_axis(graph: Graph, ref: Ref) -> bool:
    node = graph.nodes[ref.node]
    axes, rank = graph.value(node.inputs[1]), len(graph.spec(node.inputs[0]).shape or ())
    return node["keep_dims"] and axes is not None and axes.ravel().tolist() in ([-1], [rank - 1])


def _mean(of: Pattern) -> Pattern:
    return All(("Mean", of), _is_over_last_axis)


_MEAN = _mean("x")
_CENTRED = ("Sub", "x", _MEAN)
_TWO_MOMENTS = [("Sub", _mean(("Square", each)), ("Square", _mean(each))) for each in ("x", _CENTRED)]
_SQUARES = [
    ("Square", _CENTRED),
    ("SquaredDifference", "x", _MEAN),
    ("Mul", _CENTRED, _CENTRED),
    ("Pow", _CENTRED, 2.0),
]
_VARIANCE = ("Add", [_mean(_SQUARES), _TWO_MOMENTS, ("Maximum", _TWO_MOMENTS, 0.0)], "epsilon")
_INVERSE = ("Rsqrt", _VARIANCE)
_GAIN = [("Mul", _INVERSE, "scale"), _INVERSE]
# tf-keras normalises each row as one channel of a training batch norm.
_ROWS = All(("FusedBatchNormV3", ("Reshape", "x"), ("Fill", "rows", 1.0), ("Fill", "same_rows", 0.0)), "batch_norm")
_PLAIN = [("Mul", _CENTRED, _INVERSE), ("Div", _CENTRED, ("Sqrt", _VARIANCE)), ("Reshape", _ROWS, ("Shape", "x"))]
_SCALED = [("Mul", _PLAIN, "scale"), ("Mul", _CENTRED, ("Mul", _INVERSE, "scale")), _PLAIN]
_OFFSET = [("Sub", "shift", ("Mul", _MEAN, "gain")), ("Add", "shift", ("Mul", ("Neg", _MEAN), "gain"))]
_FORMS = [("Add", _SCALED, "shift"), ("Add", ("Mul", "x", All(_GAIN, "gain")), _OFFSET), _SCALED]


def fuse_layer_norms(graph: Graph) -> None:
    # From the end, so that the longest form wins. What it leaves behind is unused.
    for root in reversed(list(graph)):
        any(_fuse(graph, root, found) for found in matches(graph, Ref(root.name), _FORMS))


def _fuse(graph: Graph, root: Node, found: Bindings) -> bool:
    dtype, shape = graph.spec(found["x"])
    if not shape or len(shape) < 2 or not (width := shape[-1]) or not dtype.is_floating:
        return False
    if "batch_norm" in found:
        rows = graph.nodes[found["batch_norm"].node]
        layout = rows.outputs[0].shape or ()
        is_by_row = (
            rows["is_training"] and rows["data_format"] == "NCHW" and (*layout[:1], *layout[2:]) == (1, width, 1)
        )
        epsilon = rows["epsilon"] if is_by_row else None
    else:
        epsilon = scalar(graph, found["epsilon"])
    given = [
        graph.value(found[role]) if role in found else np.array(unset) for role, unset in (("scale", 1), ("shift", 0))
    ]
    if epsilon is None or any(
        x is None or x.ndim > len(shape) or x.size not in (1, *x.shape[-1:]) or x.size not in (1, width) for x in given
    ):
        return False
    vectors = [np.broadcast_to(np.ravel(x), width) for x in given]  # type: ignore[arg-type]
    refs = [graph.add(constant(helper_name(root, f"affine{index}"), x, dtype)) for index, x in enumerate(vectors)]
    replace_root(root, ops.FUSED_PREFIX + "LayerNorm", [found["x"], *refs], epsilon=epsilon)
    return True
