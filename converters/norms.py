"""Batch normalisation."""

from tftrt_dyn.network import Network, Node, Value, dims, register_converter


@register_converter(
    "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", limits="The reserve spaces must be unused."
)
def fused_batch_norm(
    net: Network, node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> list[Value]:
    channels = 1 if node["data_format"].startswith("NC") else x.rank - 1
    others = [axis for axis in range(x.rank) if axis != channels]

    def per_channel(vector: Value) -> Value:
        return net.reshape(vector, [*vector.shape, *[1] * (x.rank - 1 - channels)])

    wide = net.widened(x)
    if not node["is_training"]:
        factor = scale / net.unary("SQRT", variance + node["epsilon"])
        y = wide * per_channel(factor) + per_channel(offset - mean * factor)
        return [net.cast(y, x.dtype), mean, variance]

    batch_mean = net.reduce("AVG", wide, others, keep_dims=True)
    centred = wide - batch_mean
    batch_variance = net.reduce("AVG", centred * centred, others, keep_dims=True)
    y = centred / net.unary("SQRT", batch_variance + node["epsilon"]) * per_channel(scale) + per_channel(offset)

    def running(old: Value, new: Value) -> Value:
        weight, new = node["exponential_avg_factor"], net.squeeze(new, others)
        return new if weight == 1 else old * (1 - weight) + new * weight

    count = dims.product(x.shape[axis] for axis in others)
    unbiased = batch_variance * count / dims.maximum(count - 1, 1)
    return [net.cast(y, x.dtype), running(mean, batch_mean), running(variance, unbiased)]
