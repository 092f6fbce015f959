"""The cuDNN ops that Keras writes for LSTM and GRU layers when it exports a model on a machine with a GPU."""

from collections.abc import Callable, Sequence

from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, register_converter

Gates = Sequence[Value]
# A cell takes the input's and the state's share of each gate, in cuDNN's order, and the states.
Cell = Callable[[Network, Gates, Gates, list[Value]], list[Value]]


def _lstm(net: Network, given: Gates, fed_back: Gates, states: list[Value]) -> list[Value]:
    kinds = ("SIGMOID", "SIGMOID", "TANH", "SIGMOID")
    admit, keep, candidate, show = (net.activation(k, a + b) for k, a, b in zip(kinds, given, fed_back, strict=True))
    memory = keep * states[1] + admit * candidate
    return [show * net.activation("TANH", memory), memory]


def _gru(net: Network, given: Gates, fed_back: Gates, states: list[Value]) -> list[Value]:
    reset, keep = (net.activation("SIGMOID", given[gate] + fed_back[gate]) for gate in (0, 1))
    return [keep * states[0] + (1 - keep) * net.activation("TANH", given[2] + reset * fed_back[2])]


_CELLS: dict[str, tuple[Cell, int]] = {"lstm": (_lstm, 4), "gru": (_gru, 3)}
_PLAIN = {"direction": "unidirectional", "input_mode": "linear_input", "dropout": 0, "num_proj": 0}


@register_converter(
    "CudnnRNN",
    "CudnnRNNV2",
    "CudnnRNNV3",
    precision=Precision.HEAVY,
    limits="One LSTM or GRU layer in one direction, with no dropout or projection, as Keras writes it.",
)
def cudnn_rnn(
    net: Network, node: Node, x: Value, h: Value, c: Value, parameters: Value, lengths: Value | None = None
) -> list[Value]:
    for attr, plain in _PLAIN.items():
        if node.get(attr, plain) != plain:
            raise Unsupported(f"{attr} must be {plain}, not {node[attr]}")
    if node["rnn_mode"] not in _CELLS:
        raise Unsupported(f"rnn_mode must be lstm or gru, not {node['rnn_mode']}")
    cell, gates = _CELLS[node["rnn_mode"]]
    time_axis = 0 if node.get("time_major", True) else 1
    x = net.move_axis(x, time_axis, 0)
    units = h.static_dim(2, "the number of units")
    kernel, recurrent, bias, recurrent_bias = _unpack(
        net, parameters, x.static_dim(2, "the input's width"), units, gates
    )
    # All steps at once. Only the products may be in 16 bits: the states add up their errors.
    projected = net.widened(net.matmul(x, kernel)) + net.widened(bias)
    if lengths is not None:
        net.require((lengths > 0) & (lengths <= x.shape[0]), "sequence lengths between 1 and the number of steps")

    def split(values: Value) -> Gates:
        return [net.narrow(values, 1, gate * units, units) for gate in range(gates)]

    def step(index: Value, states: list[Value]) -> tuple[list[Value], list[Value]]:
        fed_back = net.widened(net.matmul(net.cast(states[0], x.dtype), recurrent)) + net.widened(recurrent_bias)
        new = cell(net, split(net.gather(projected, index, 0)), split(fed_back), states)
        if lengths is None:
            return new, new[:1]
        active = net.expand_dims(index < lengths, 1)
        return [net.select(active, a, b) for a, b in zip(new, states, strict=True)], [net.select(active, new[0], 0)]

    initial = [net.widened(net.squeeze(state, [time_axis])) for state in ((h, c) if cell is _lstm else (h,))]
    final, [outputs] = net.for_loop(x.shape[0], step, initial)
    results = [net.move_axis(outputs, 0, time_axis), *(net.expand_dims(state, time_axis) for state in final)]
    return [net.cast(result, x.dtype) for result in results]


def _unpack(net: Network, parameters: Value, width: int, units: int, gates: int) -> list[Value]:
    """The input's and the state's matrices, then their biases."""
    shapes = [[gates * units, width], [gates * units, units], [gates * units, 1], [gates * units, 1]]
    if parameters.shape != (sum(rows * columns for rows, columns in shapes),):
        raise Unsupported(f"the parameters must be those of one layer, not {parameters}")
    parts, start = [], 0
    for rows, columns in shapes:
        flat = net.narrow(parameters, 0, start, rows * columns)
        parts.append(net.transpose(net.reshape(flat, [rows, columns]), [1, 0]))
        start += rows * columns
    return parts
