"""Rank what keeps a signature from being one engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tftrt_dyn.report import SignatureReport

_STRANDED = "its segment "  # How the reasons start of nodes that convert, but are not worth an engine of their own.


@dataclass
class Blocker:
    op: str
    reason: str
    nodes: list[str]
    between_engines: int  # How many of `nodes` lie on a path from one engine to another.


def rank_blockers(signature: SignatureReport) -> list[Blocker]:
    """Ops that split engines come first, then the most frequent. Nodes that only others strand come last."""
    sources = signature.sources()
    readers: dict[str, list[str]] = {}
    for name, inputs in sources.items():
        for source in inputs:
            readers.setdefault(source, []).append(name)
    engines = [engine.name for engine in signature.engines]
    between = _reached(engines, sources) & _reached(engines, readers)

    groups: dict[tuple[str, str], list[str]] = {}
    for node in signature.native_ops:
        groups.setdefault((node.op, node.reason), []).append(node.name)
    blockers = [Blocker(*key, nodes, len(between.intersection(nodes))) for key, nodes in groups.items()]
    return sorted(blockers, key=lambda it: (it.reason.startswith(_STRANDED), -it.between_engines, -len(it.nodes)))


def _reached(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    pending = list(starts)
    reached: set[str] = set()
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - reached
        reached |= fresh
        pending += fresh
    return reached
