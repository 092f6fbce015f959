"""Recognise a loaded function that is one engine and nothing else."""

from __future__ import annotations

from typing import Any, NamedTuple

from tftrt_dyn.runtime.kernels import engine_order
from tftrt_dyn.runtime.op import ENGINE_OP

_PLUMBING = ("Placeholder", "Identity", "NoOp")


class WholeEngine(NamedTuple):
    op: Any
    inputs: list[int]  # The function's input for each of the engine's.
    outputs: list[int]  # The engine's output for each of the function's.


def whole_engine(function: Any) -> WholeEngine | None:
    """It reads the nodes that `graph.splice` wrote."""
    nodes = function.graph.get_operations()
    engine = next((node for node in nodes if node.type == ENGINE_OP), None)
    if engine is None:
        return None
    if not all(node is engine or node.type in _PLUMBING or node.name.startswith(f"{engine.name}/") for node in nodes):
        return None
    arguments = [tensor.name for tensor in function.inputs[: -len(function.captured_inputs)]]
    read = [_origin(tensor).name for tensor in engine.inputs[1:]]
    answers = [_origin(tensor) for tensor in function.outputs]
    # Only the engine checks shapes on this way, so it must read every argument.
    if set(read) != set(arguments) or any(tensor.op is not engine for tensor in answers):
        return None
    inputs = [arguments.index(read[at]) for at in engine_order(len(read), engine.get_attr("shape_positions"))]
    return WholeEngine(engine, inputs, [tensor.value_index - 1 for tensor in answers])


def _origin(tensor: Any) -> Any:
    """Where its value comes from when the engine answers."""
    while tensor.op.type in ("Identity", "Merge", "Switch"):
        tensor = tensor.op.inputs[0]
    return tensor
