"""Draw a report's engines, and the nodes left in TensorFlow, in Graphviz's DOT language."""

from __future__ import annotations

import textwrap

from tftrt_dyn.report import Report, SignatureReport


def to_dot(report: Report) -> str:
    lines = ["digraph segments {", '  node [shape=box, style=filled, fontname="Helvetica"];']
    for number, (title, signature) in enumerate(report.distinct_signatures().items()):
        body = [f"label={_label(title)};", *_statements(signature, f"s{number}_")]
        lines += [f"  subgraph cluster_{number} {{", *(f"    {line}" for line in body), "  }"]
    return "\n".join([*lines, "}", ""])


def _statements(signature: SignatureReport, prefix: str) -> list[str]:
    sources = signature.sources()
    looks = {
        name: f"label={_label(name)}, shape=ellipse, fillcolor=white" for each in sources.values() for name in each
    }
    for engine in signature.engines:
        looks[engine.name] = f"label={_label(engine.name, f'{engine.node_count} nodes')}, fillcolor=palegreen"
    for node in signature.native_ops:
        looks[node.name] = f"label={_label(node.op, node.name, *textwrap.wrap(node.reason, 48))}, fillcolor=moccasin"
    ids = {name: f"{prefix}{index}" for index, name in enumerate(looks)}
    edges = [f"{ids[source]} -> {ids[name]};" for name, each in sources.items() for source in each]
    return [f"{ids[name]} [{look}];" for name, look in looks.items()] + edges


def _label(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " "})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
