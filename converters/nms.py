"""The non-maximum suppression ops."""

import functools
from collections.abc import Callable

import numpy as np

from tftrt_dyn.converters.bounds import require_equal
from tftrt_dyn.converters.overlaps import Boxes, Matrix, Overlaps
from tftrt_dyn.converters.selection import size_of
from tftrt_dyn.converters.soft_suppression import choose_softly
from tftrt_dyn.converters.suppression import GONE, Suppression, Ties, block_size
from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, dims, float32, int32, register_converter

_LOWEST_SCORE = np.finfo(float32).min
_LARGEST_COORDINATE = 1e18  # Beyond it an area overflows.
_LARGEST_FIXED_ROOM = 4096
_ONE_SCORE_EACH = "as many scores as boxes"


def _fused_freely(converter: Callable[..., list[Value]]) -> Callable[..., list[Value]]:
    """With its kernels kept apart, TensorRT-RTX has crashed as it compiled suppression."""

    @functools.wraps(converter)
    def convert(net: Network, node: Node, *inputs: Value) -> list[Value]:
        with net.fusing_freely():
            return converter(net, node, *inputs)

    return convert


def _room(net: Network, limit: Value, candidates: Dim) -> Dim:
    """A length that holds every result. A fixed one gives the fastest kernels, unless it is huge."""
    if limit.array is None:
        return dims.maximum(candidates, 1)
    most = net.capacity(limit.as_dims()[0], candidates)
    fixed = dims.bounds(most)[1]
    return max(int(fixed), 1) if fixed <= _LARGEST_FIXED_ROOM else dims.maximum(dims.minimum(most, candidates), 1)


def _candidates(net: Network, scores: Value, threshold: Value, axis: int, block: int) -> Value:
    """`scores`, padded to a whole block of boxes, with GONE for all that are not above the threshold."""
    scores = net.select(scores > threshold, scores, GONE)
    return net.resized(scores, axis, dims.maximum(scores.shape[axis], block), net.constant(GONE, float32))


def _require_fraction(net: Network, threshold: Value) -> None:
    net.require((threshold >= 0) & (threshold <= 1), "an iou_threshold from 0 to 1")


@register_converter(
    "NonMaxSuppression",
    *(f"NonMaxSuppressionV{version}" for version in range(2, 6)),
    "NonMaxSuppressionWithOverlaps",
    limits="float32 only. TensorFlow answers calls with boxes that are not finite, or soft NMS of negative scores.",
)
@_fused_freely
def non_max_suppression(
    net: Network, node: Node, boxes: Value, scores: Value, limit: Value, *numbers: Value
) -> list[Value]:
    if any(x.dtype != float32 for x in (boxes, scores, *numbers)):
        raise Unsupported("boxes, scores and thresholds must be float32")
    defaults = [net.constant(number, float32) for number in (node.get("iou_threshold", 0), _LOWEST_SCORE, 0)]
    threshold, least, sigma = [*numbers, *defaults[len(numbers) :]]
    require_equal(net, [boxes.shape[0]], [scores.shape[0]], _ONE_SCORE_EACH)
    net.require(limit >= 0, "a max_output_size of at least 0")
    net.require(sigma >= 0, "a soft_nms_sigma of at least 0")

    scores, boxes = net.filled(scores, GONE), net.filled(boxes, 0)
    room = _room(net, limit, scores.shape[0])
    block = block_size(scores.shape[0], room)
    scores = net.expand_dims(_candidates(net, scores, least, 0, block), 0)
    overlaps = _overlaps(net, node, net.resized(boxes, 0, scores.shape[1]), threshold)

    def hard(limit: Value) -> list[Value]:
        chosen, count = Suppression(net, overlaps, net.expand_dims(scores, 2), threshold, limit, room, block).choose()
        known = net.maximum(chosen, 0)
        return [known, net.select(chosen < 0, 0, net.gather_elements(scores, known, 1)), count]

    def soft(limit: Value) -> list[Value]:
        # A negative score would rise as it decays, and TensorFlow's queue notices that late.
        net.require((scores >= 0) | net.equal(scores, GONE) | net.equal(sigma, 0), "no negative scores in soft NMS")
        return choose_softly(net, overlaps, scores, least, sigma, limit, room)

    is_soft = sigma > 0
    if is_soft.is_constant:
        results = (soft if is_soft.array else hard)(limit)
    else:  # The one that does not apply is allowed no results, so its loop ends at once.
        pairs = zip(soft(net.select(is_soft, limit, 0)), hard(net.select(is_soft, 0, limit)), strict=True)
        results = [net.select(is_soft, *pair) for pair in pairs]
    count = net.reshape(results.pop(), [])
    is_padded = node.get("pad_to_max_output_size", False)
    size = dims.maximum(limit.as_dims()[0], 0) if is_padded else size_of(net, count, room)
    cut = [net.slice(net.squeeze(x, [0]), [0], [size], mode="FILL" if is_padded else "STRICT_BOUNDS") for x in results]
    return {1: cut[:1], 2: [cut[0], count], 3: [*cut, count]}[len(node.outputs)]


def _overlaps(net: Network, node: Node, boxes: Value, threshold: Value) -> Overlaps:
    # TensorFlow gives a candidate whose overlap is NaN the score 0, and a second turn.
    net.require(abs(boxes) < _LARGEST_COORDINATE, "finite boxes")
    if node.op.endswith("WithOverlaps"):
        return Matrix(net, net.resized(boxes, 1, boxes.shape[0]))
    _require_fraction(net, threshold)
    return Boxes(net, net.reshape(boxes, [1, boxes.shape[0], 1, 4]), 1)


@register_converter(
    "CombinedNonMaxSuppression",
    limits="TensorFlow answers calls in which a detection's score is tied, unless the engine's own layers made it.",
)
@_fused_freely
def combined_non_max_suppression(
    net: Network,
    node: Node,
    boxes: Value,
    scores: Value,
    class_limit: Value,
    limit: Value,
    threshold: Value,
    least: Value,
) -> list[Value]:
    batch, count, classes = scores.shape
    kinds = boxes.shape[2]
    require_equal(net, [batch, count], list(boxes.shape[:2]), _ONE_SCORE_EACH)
    if kinds not in (1, classes):
        net.require(net.dims_equal(kinds, 1) | net.dims_equal(kinds, classes), "boxes for one class or for each")
    net.require_dims([1], [classes], "at least one class")
    net.require((class_limit > 0) & (limit > 0), "limits of at least 1")
    _require_fraction(net, threshold)

    [size] = limit.as_dims()
    if node["pad_per_class"]:
        size = dims.minimum(size, class_limit.as_dims()[0] * classes)
    size = dims.maximum(size, 1)
    limit = net.from_dims(size, int32)
    room = _room(net, limit, count * classes)
    block = block_size(count * classes, room)
    scores = _candidates(net, scores, least, 1, block)
    boxes = net.resized(boxes, 1, scores.shape[1])
    overlaps = Boxes(net, net.reshape(boxes, [batch, scores.shape[1], kinds, 4]), classes)
    binds = class_limit < limit
    per_class = None if binds.is_constant and not binds.array else class_limit
    # TensorFlow's order of ties is that of a heap of all scores, so it is lost once any of them rounds differently.
    ties: Ties = "any order" if net.comes_from_products(scores) else "fall back"
    chosen, counts = Suppression(net, overlaps, scores, threshold, limit, room, block, per_class, ties).choose()

    chosen = net.resized(chosen, 1, size, net.constant(-1, int32))
    found, chosen = chosen >= 0, net.maximum(chosen, 0)
    best = net.select(found, net.gather_elements(net.reshape(scores, [batch, scores.shape[1] * classes]), chosen, 1), 0)
    if not (least.is_constant and least.as_constant("score_threshold") >= -1):
        # TensorFlow sorts its results together with empty slots, whose score is -1.
        net.require(best > -1, "detections with scores above -1")
    corners = overlaps.of(chosen)
    if node["clip_boxes"]:
        corners = net.maximum(net.minimum(corners, 1), 0)
    corners = net.select(net.expand_dims(found, 2), corners, 0)
    return [corners, best, net.cast(chosen % classes, float32), net.squeeze(counts, [1])]
