"""Log-probabilities, cross-entropies and ranks of classes."""

from tftrt_dyn.converters.bounds import require_equal, require_indices
from tftrt_dyn.converters.comparisons import is_finite
from tftrt_dyn.network import Network, Node, Value, int64, register_converter


def _log_probabilities(net: Network, logits: Value) -> Value:
    """In float32."""
    wide = net.widened(logits)
    shifted = wide - net.reduce("MAX", wide, [-1], keep_dims=True)
    return shifted - net.unary("LOG", net.reduce("SUM", net.unary("EXP", shifted), [-1], keep_dims=True))


def _is_label(net: Network, scores: Value, labels: Value) -> Value:
    """A mask in the shape of `scores`, true at each row's label."""
    require_equal(net, scores.shape[:1], labels.shape, "one label for each row")
    return net.equal(net.expand_dims(labels, 1), net.iota(scores.shape[1], labels.dtype))


@register_converter("LogSoftmax")
def log_softmax(net: Network, node: Node, logits: Value) -> Value:
    return net.cast(_log_probabilities(net, logits), logits.dtype)


@register_converter("SoftmaxCrossEntropyWithLogits")
def cross_entropy(net: Network, node: Node, logits: Value, labels: Value) -> list[Value]:
    if logits.shape[-1:] != labels.shape[-1:]:  # A single logit may stand for every class.
        logits = net.broadcast_to(logits, (logits + labels).shape)
    logs, wanted = _log_probabilities(net, logits), net.widened(labels)
    loss, gradient = -net.reduce("SUM", wanted * logs, [-1]), net.unary("EXP", logs) - wanted
    return [net.cast(loss, logits.dtype), net.cast(gradient, logits.dtype)]


@register_converter("SparseSoftmaxCrossEntropyWithLogits", limits="TensorFlow handles a call with an unknown label.")
def sparse_cross_entropy(net: Network, node: Node, logits: Value, labels: Value) -> list[Value]:
    require_indices(net, labels, logits.shape[1:])
    logs, is_label = _log_probabilities(net, logits), _is_label(net, logits, labels)
    loss = -net.reduce("SUM", net.select(is_label, logs, 0), [1])
    gradient = net.unary("EXP", logs) - net.cast(is_label, logs.dtype)
    return [net.cast(loss, logits.dtype), net.cast(gradient, logits.dtype)]


@register_converter("InTopK", "InTopKV2")
def in_top_k(net: Network, node: Node, scores: Value, labels: Value, k: Value | None = None) -> Value:
    is_label = _is_label(net, scores, labels)
    own_score = net.reduce("SUM", net.select(is_label, scores, 0), [1], keep_dims=True)
    better = net.reduce("SUM", net.cast(scores > own_score, int64), [1])
    can_tell = net.reduce("MAX", is_label, [1]) & net.reduce("MIN", is_finite(net, node, scores), [1])
    return can_tell & (better < (node["k"] if k is None else net.cast(k, int64)))
