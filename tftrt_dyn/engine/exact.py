"""Choose the shapes that get a profile of their own, beside the ranged one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tftrt_dyn.engine.built import Arrays, BuiltEngine
from tftrt_dyn.runtime.chunks import chunk_rows, chunk_shapes

_LEAST_SHARE = 0.25  # Of the samples. Each such profile adds a build's worth of time.
_LEAST_BYTES = 1 << 19  # Of weights and inputs. Below it, the call costs more than any kernel.


def add_exact_shapes(engine: BuiltEngine, feeds: Sequence[Arrays]) -> bool:
    """Add to an unbuilt engine the common shapes of `feeds`, and their chunks. Returns whether there were any."""
    weights = sum(node.value.nbytes for node in engine.segment.graph if node.value is not None)
    counts = Counter(
        tuple(x.shape for x in feed) for feed in feeds if weights + sum(x.nbytes for x in feed) >= _LEAST_BYTES
    )
    common = [shapes for shapes, count in counts.items() if count >= _LEAST_SHARE * len(feeds)]
    # Only recorded lanes use these profiles, and what needs the host while it runs cannot be recorded.
    plans = [plan for plan in engine.entry.plans if not plan.has_control_flow and not plan.has_sizes_from_data]
    plans = [] if engine.entry.shape_inputs else plans
    for plan in plans:
        found = []
        for shapes in common:
            for profile in [each for each in plan.profiles if each.covers(shapes, ())][:1]:
                rows = chunk_rows(engine.entry, plan, profile, shapes)
                is_ranged = any(allowed.min != allowed.max for allowed in profile.shapes)
                found += [shapes, *(chunk_shapes(plan, shapes, rows) if rows else ())] * is_ranged
        plan.exact_shapes, plan.exact_first = [list(map(list, shapes)) for shapes in dict.fromkeys(found)], True
    return any(plan.exact_shapes for plan in plans)
