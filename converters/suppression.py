"""Greedy non-maximum suppression from plain layers, for all images and classes at once.

A round settles the best block of the remaining candidates against each other, and most calls need only one. Before
each further round, whatever the chosen boxes suppress is struck out, so duplicates cost no rounds of their own.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tftrt_dyn.converters.overlaps import Overlaps, gather_rows
from tftrt_dyn.converters.sorting import best_of_heats, stable_top_k
from tftrt_dyn.network import Dim, Network, Value, dims, float32, int32

Ties = Literal["lowest index", "any order", "fall back"]
GONE = -np.inf  # The score of a candidate that is out. No threshold lets it through.
_STEPS = 6  # How long a chain of boxes, each suppressing the next, one round settles.


def block_size(boxes: Dim, room: Dim) -> int:
    """How many candidates a round takes: a few for each result. There must be at least so many boxes."""
    most = dims.bounds(room)[1]
    size = 128 if most <= 32 else 384 if most <= 128 else 512  # With 384, some 90 classes take one heat and a final.
    return int(max(1, min(size, dims.bounds(boxes)[1])))


@dataclass
class Suppression:
    net: Network
    overlaps: Overlaps
    scores: Value  # [batch, boxes, classes], with GONE for those that the score threshold drops.
    threshold: Value
    limit: Value  # Of results for one image.
    room: Dim  # The length of the result; at least 1, and at least as many as can be chosen.
    block: int
    class_limit: Value | None = None
    ties: Ties = "lowest index"

    def choose(self) -> tuple[Value, Value]:
        """The chosen candidates [batch, room], best first and padded with -1; and their counts [batch, 1]."""
        net = self.net
        # Unless the results are many, each round strikes out for all of them, and the loop carries no scores.
        few = dims.bounds(self.room)[1] <= self.block

        def again(state: list[Value]) -> list[Value]:
            chosen, latest, scores = state[0], state[0], self.scores
            if not few:
                recent = self._count(chosen) - 1 - net.iota(self.block)
                latest, scores = net.gather_elements(chosen, net.maximum(recent, 0), 1), state[2]
            scores = self._strike_out(scores, latest, chosen)
            return [*self._round(scores, chosen), scores][: len(state)]

        first = [*self._round(self.scores, None), self.scores][: 2 if few else 3]
        chosen = net.while_loop(lambda state: state[1], again, first, rare=True)[0]
        return chosen, self._count(chosen)

    def _round(self, scores: Value, chosen: Value | None) -> list[Value]:
        """`chosen` with the survivors of the best block appended, and whether any image needs another round."""
        net, (_, boxes, classes) = self.net, scores.shape
        best, candidates = self._best(scores)
        live, kinds = best > GONE, candidates % classes

        # In these squares, [b, i, j] tells how candidate j bears on candidate i.
        def own(x: Value) -> Value:
            return net.expand_dims(x, 2)

        def other(x: Value) -> Value:
            return net.expand_dims(x, 1)

        def total(related: Value, weights: Value) -> Value:
            return net.reduce("SUM", net.select(related, other(net.cast(weights, int32)), 0), [2])

        order = kinds * boxes + candidates // classes
        level = net.equal(other(best), own(best))
        ahead = (other(best) > own(best)) | (level & (other(order) < own(order)))
        rival = ahead if classes == 1 else ahead & net.equal(other(kinds), own(kinds))
        suppresses = rival & (self.overlaps.among(candidates, candidates) > self.threshold)
        # The steps keep too many and too few by turns. Where the last two agree, they are right.
        keep = live
        for _ in range(_STEPS):
            before, keep = keep, live & net.equal(total(suppresses, keep), 0)
        unsettled = ~net.equal(before, keep)
        if self.class_limit is not None:
            earlier = total(rival, keep)
            if chosen is not None:
                earlier = earlier + net.gather_elements(self._class_counts(chosen), kinds, 1)
            keep = keep & (earlier < self.class_limit)

        # An unsettled candidate weighs so much that it holds back all those behind it, for the next round.
        weights = net.select(unsettled, self.block, net.cast(keep, int32))
        rank = total(ahead, weights)
        place = rank if chosen is None else rank + self._count(chosen)
        taken = keep & ~unsettled & (rank < self.block) & (place < self.limit)
        if self.ties == "fall back":
            is_tied = (total(level, live) > 1) | self._is_tied_with_last(scores, best)
            net.require(~(taken & is_tied), "no detection whose score is tied")
        lands = net.equal(other(net.select(taken, place, -1)), net.reshape(net.iota(self.room), [1, self.room, 1]))
        found = net.reduce("MAX", net.select(lands, other(candidates), -1), [2])
        chosen = found if chosen is None else net.maximum(chosen, found)

        block_full = net.narrow(live, 1, self.block - 1, 1) & (boxes * classes != self.block)
        more = (unsettled | block_full) & (self._count(chosen) < self.limit)
        with net.keeping_examples_apart():  # A round that another image asks for changes nothing for this one.
            more = net.reduce("MAX", more, [0, 1])
        return [chosen, more]

    def _best(self, scores: Value) -> tuple[Value, Value]:
        """The block's scores and candidates."""
        net, (batch, boxes, classes) = self.net, scores.shape
        if classes == 1:
            flat = net.reshape(scores, [batch, boxes])
            return (stable_top_k if self.ties == "lowest index" else best_of_heats)(net, flat, self.block)
        # The best candidates all belong to the boxes with the best top scores.
        tops, leaders = best_of_heats(net, net.reduce("MAX", scores, [2]), self.block)
        shortlist = net.select(net.expand_dims(tops > GONE, 2), gather_rows(net, scores, leaders), GONE)
        best, at = best_of_heats(net, net.reshape(shortlist, [batch, self.block * classes]), self.block)
        return best, net.gather_elements(leaders, at // classes, 1) * classes + at % classes

    def _is_tied_with_last(self, scores: Value, best: Value) -> Value:
        """Where the block has its lowest score, if more than one candidate has that, in the block or beyond it."""
        net, last = self.net, self.net.narrow(best, 1, self.block - 1, 1)
        each_box = net.reduce("SUM", net.cast(net.equal(scores, net.expand_dims(last, 2)), int32), [2])
        return net.equal(best, last) & (net.reduce("SUM", each_box, [1], keep_dims=True) > 1)

    def _strike_out(self, scores: Value, latest: Value, chosen: Value) -> Value:
        """Drop the `latest` chosen, what they suppress, and the classes that are full."""
        net, (_, boxes, classes) = self.net, scores.shape
        known = net.maximum(latest, 0)
        itself = net.equal(net.reshape(net.iota(boxes), [1, boxes, 1]), net.expand_dims(known // classes, 1))
        hits = itself | (self.overlaps.with_all(known) > self.threshold)
        if classes == 1:
            out = net.reduce("MAX", hits & net.expand_dims(latest >= 0, 1), [2], keep_dims=True)
        else:  # Products of zeros and ones, which no precision changes.
            out = net.matmul(net.cast(hits, float32), net.cast(self._one_hot(latest), float32)) > 0.5
        if self.class_limit is not None:
            out = out | net.expand_dims(self._class_counts(chosen) >= self.class_limit, 1)
        return net.select(out, GONE, scores)

    def _one_hot(self, chosen: Value) -> Value:
        net, classes = self.net, self.scores.shape[2]
        return net.equal(net.expand_dims(net.select(chosen < 0, -1, chosen % classes), 2), net.iota(classes))

    def _class_counts(self, chosen: Value) -> Value:
        return self.net.reduce("SUM", self.net.cast(self._one_hot(chosen), int32), [1])

    def _count(self, chosen: Value) -> Value:
        return self.net.reduce("SUM", self.net.cast(chosen >= 0, int32), [1], keep_dims=True)
