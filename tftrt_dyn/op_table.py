"""The table of ops in docs/ops.md. `python -m tftrt_dyn.op_table > docs/ops.md` writes it."""

from collections import defaultdict

from tftrt_dyn.graph.ops import FUSED_PREFIX
from tftrt_dyn.network.registry import converters

_HEAD = """\
# Ops

{count} ops have a converter. This page is generated: `python -m tftrt_dyn.op_table > docs/ops.md`.

Each works with unknown dims, on those of bool, uint8, int8, int32, int64, float16, bfloat16 and float32 that
TensorFlow allows, up to rank 8. Tensors of float64, complex numbers or strings stay in TensorFlow. A node that a
converter cannot do exactly stays there too, and the report says why. Where that depends on the data, as with an index
out of range, [TensorFlow answers that call](runtime.md#fallbacks).

Calls, identities (`Identity`, `IdentityN`, `Snapshot`, `StopGradient`), constants, and reads of variables that nothing
writes (`ReadVariableOp`, `VariableV2`, `ResourceGather`, `ResourceGatherNd`) need no converter: they are inlined,
dropped or frozen first. See also [detection](detection.md) and [writing a converter](writing-a-converter.md).

| Ops | In fp16 and bf16 | Limits |
|---|---|---|
"""


def op_table() -> str:
    rows: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for op, converter in sorted(converters().items()):
        if not op.startswith(FUSED_PREFIX):
            rows[converter.function.__module__, converter.precision.value, converter.limits].append(f"`{op}`")
    lines = [f"| {', '.join(ops)} | {precision} | {limits} |\n" for (_, precision, limits), ops in sorted(rows.items())]
    return _HEAD.format(count=sum(map(len, rows.values()))) + "".join(lines)


if __name__ == "__main__":
    print(op_table(), end="")
