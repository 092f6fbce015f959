"""Choose each node's precision: reduce what the graph and the measured ranges allow, then promote what errs."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tftrt_dyn.engine import backend
from tftrt_dyn.engine.assemble import prepared
from tftrt_dyn.engine.built import Arrays
from tftrt_dyn.engine.magnitudes import measure_magnitudes
from tftrt_dyn.engine.partition import Variant
from tftrt_dyn.engine.quantise import Grid, choose_int8
from tftrt_dyn.engine.reduce import choose_reduced
from tftrt_dyn.graph.segment import Segment

_MOST_TRIALS = 24


class PrecisionPlanner:
    def __init__(self, segment: Segment, variants: Sequence[Variant], precision: str, feeds: Sequence[Arrays]) -> None:
        self._variants = variants
        self._dtype = "bfloat16" if precision == "bf16" else "float16"
        self._reduced: list[str] = []
        self._int8: dict[str, Grid] = {}
        self._finite = False
        self.notes: list[str] = []
        if precision != "fp32":
            graph = prepared(segment.graph, variants[0].recipe)
            magnitudes = measure_magnitudes(segment.graph, feeds)
            self._reduced = choose_reduced(graph, magnitudes, self._dtype)
            self._finite = self._dtype == "float16" and magnitudes.all_finite
            if precision == "int8":
                self._int8, self.notes = choose_int8(
                    graph, magnitudes, self._reduced, backend.get().has_int8_convolution
                )

    def variants(
        self, reduced: Collection[str] | None = None, int8: Collection[str] | None = None, tf32: bool = True
    ) -> list[Variant]:
        """With the planned precision, or with only some of the planned nodes."""
        types = dict.fromkeys(self._reduced if reduced is None else reduced, self._dtype)
        grids = {name: self._int8[name] for name in (self._int8 if int8 is None else int8) if name in types}
        changes = {
            "reduced": types,
            "int8": {name: grid.steps for name, grid in grids.items()},
            "int8_halvings": {name: grid.halvings for name, grid in grids.items() if grid.halvings},
            "finite": self._finite and bool(types),
        }
        return [
            Variant(replace(each.recipe, tf32=each.recipe.tf32 and tf32, **changes), each.corners)  # type: ignore[arg-type]
            for each in self._variants
        ]

    def search[Result](
        self, attempt: Callable[[list[Variant]], Result | None], step: Callable[[str], None]
    ) -> Result | None:
        """The result of `attempt` for the lowest precision at which it gives one."""
        if found := attempt(self.variants()):
            return found
        step("The error is over the tolerance: looking for the layers at fault")
        if self._int8 and (found := attempt(self.variants(int8=()))):
            kept, found = _keep_most(list(self._int8), lambda some: attempt(self.variants(int8=some)), found)
            self.notes.append(f"{len(self._int8) - len(kept)} layer(s) stay out of int8, to meet the tolerance")
        elif self._reduced and (found := attempt(self.variants(()))):
            kept, found = _keep_most(self._reduced, lambda some: attempt(self.variants(some, ())), found)
            self.notes.append(
                f"{len(self._reduced) - len(kept)} node(s) are promoted to float32, to meet the tolerance"
            )
        elif self._variants[0].recipe.tf32 and (found := attempt(self.variants((), tf32=False))):
            self.notes.append("it runs in float32 without TF32, to meet the tolerance")
        return found


def _keep_most[Result](
    names: Sequence[str], attempt: Callable[[list[str]], Result | None], found: Result
) -> tuple[list[str], Result]:
    """All of `names` fail together, and none passes. Add them back in blocks, halving each block that fails."""
    kept: list[str] = []
    blocks = deque([names[: len(names) // 2], names[len(names) // 2 :]] * (len(names) > 1))
    for _ in range(_MOST_TRIALS):
        if not blocks:
            break
        block = blocks.popleft()
        if result := attempt([*kept, *block]):
            kept, found = [*kept, *block], result
        elif len(block) > 1:
            blocks += [block[: len(block) // 2], block[len(block) // 2 :]]
    return kept, found
