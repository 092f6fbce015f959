"""What a conversion did, as data, as a table and as JSON."""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tftrt_dyn.options import Range

WIDTH = 120


@dataclass
class TensorReport:
    dtype: str
    shape: list[int | None] | None

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]"


@dataclass
class NativeOp:
    """A computing node that stays in TensorFlow."""

    name: str
    op: str
    reason: str
    inputs: list[str] = field(default_factory=list)  # The engines, native ops and model inputs that it reads.


@dataclass
class EngineReport:
    name: str
    ops: dict[str, int]  # How many nodes of each op it replaces.
    ranges: list[dict[str, Range]]  # By input, for each profile. A shape input has the range of its values.
    outputs: list[TensorReport]
    inputs: list[str] = field(default_factory=list)  # As in NativeOp.
    plan_bytes: int = 0
    # The largest difference from TensorFlow, as a share of the output's largest magnitude. None if not measured.
    error: float | None = None
    verified_on: str | None = None  # "gpu" or "reference executor".
    precisions: dict[str, list[str]] = field(default_factory=dict)  # The convolutions and matrix products, by type.
    notes: list[str] = field(default_factory=list)

    @property
    def node_count(self) -> int:
        return sum(self.ops.values())


@dataclass
class SignatureReport:
    engines: list[EngineReport]
    native_ops: list[NativeOp]
    ranges: list[dict[str, Range]]  # Of the signature's own inputs, for each profile.
    outputs: dict[str, TensorReport]

    def sources(self) -> dict[str, list[str]]:
        """What each engine and each native op reads."""
        return {each.name: each.inputs for each in self.engines} | {each.name: each.inputs for each in self.native_ops}


@dataclass
class Report:
    signatures: dict[str, SignatureReport]
    mode: str
    precision: str
    backend: str
    seconds: float = 0.0

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def distinct_signatures(self) -> dict[str, SignatureReport]:
        """Signatures with the same report, as Keras exports them, appear once under their joined keys."""
        keys: dict[str, list[str]] = {}
        for key, signature in self.signatures.items():
            keys.setdefault(repr(signature), []).append(key)
        return {", ".join(same): self.signatures[same[0]] for same in keys.values()}

    def to_table(self, width: int = WIDTH) -> str:
        lines = [f"{self.precision}, {self.mode}, {self.backend}, {self.seconds:.1f} s"]
        for title, signature in self.distinct_signatures().items():
            lines += ["", *filter(None, _describe(title, signature, width))]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.to_table()


def format_table(titles: Sequence[str], rows: Sequence[Sequence[object]], width: int = WIDTH) -> str:
    """Plain text, in which no cell is read as markup. Empty if there are no rows."""
    if not rows:
        return ""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in titles:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _describe(title: str, report: SignatureReport, width: int) -> Iterator[str]:
    yield f"{title}: {len(report.engines)} engine(s), {len(report.native_ops)} node(s) left in TensorFlow"
    yield "outputs: " + ", ".join(f"{name} {tensor}" for name, tensor in report.outputs.items())
    engines = [
        (
            engine.name,
            engine.node_count,
            "\n".join(f"{name} {allowed}" for profile in engine.ranges for name, allowed in profile.items()),
            ", ".join(f"{len(nodes)} {dtype}" for dtype, nodes in engine.precisions.items()),
            "not measured" if engine.error is None else f"{engine.error:.1e} ({engine.verified_on})",
        )
        for engine in report.engines
    ]
    yield format_table(("engine", "nodes", "input ranges", "heavy layers", "error"), engines, width)
    yield from (f"{engine.name}: {note}" for engine in report.engines for note in engine.notes)
    groups = Counter((node.op, node.reason) for node in report.native_ops)
    example = {(node.op, node.reason): node.name for node in reversed(report.native_ops)}
    native = [(op, count, example[op, reason], reason) for (op, reason), count in groups.most_common()]
    yield format_table(("left in TensorFlow", "nodes", "first", "because"), native, width)
