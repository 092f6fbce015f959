"""Soft non-maximum suppression. Each choice changes the order of the rest, so boxes are chosen one at a time."""

from tftrt_dyn.converters.arg_extrema import first_true
from tftrt_dyn.converters.overlaps import Overlaps
from tftrt_dyn.converters.suppression import GONE
from tftrt_dyn.network import Dim, Network, Value, float32, int32

_CHOICES_PER_ITERATION = 4  # Each iteration waits for the host.


def choose_softly(
    net: Network, overlaps: Overlaps, scores: Value, threshold: Value, sigma: Value, limit: Value, room: Dim
) -> list[Value]:
    """For `scores` [1, boxes]: the chosen boxes and their decayed scores [1, room], padded with 0; and their count."""
    scale = -0.5 / sigma
    boxes, places = net.iota(scores.shape[1]), net.iota(room)

    def choose_one(chosen: Value, decayed: Value, count: Value, rest: Value) -> list[Value]:
        best = net.reduce("MAX", rest, [1], keep_dims=True)
        box = first_true(net, net.equal(rest, best), 1, keep_dims=True)
        taken = (best > GONE) & (count < limit)
        here = taken & net.equal(places, count)
        overlap = net.squeeze(overlaps.with_all(box), [2])
        rest = net.select(overlap > 0, rest * net.unary("EXP", scale * overlap * overlap), rest)
        rest = net.select((rest > threshold) & ~net.equal(boxes, box), rest, GONE)
        return [net.select(here, box, chosen), net.select(here, best, decayed), count + net.cast(taken, int32), rest]

    def choose_some(state: list[Value]) -> list[Value]:
        for _ in range(_CHOICES_PER_ITERATION):
            state = choose_one(*state)
        return state

    def unfinished(state: list[Value]) -> Value:
        return net.reduce("MAX", (state[3] > GONE) & (state[2] < limit), [0, 1])

    empty = [net.full([1, room], 0, int32), net.full([1, room], 0, float32), net.full([1, 1], 0, int32)]
    return net.while_loop(unfinished, choose_some, [*empty, scores])[:3]
