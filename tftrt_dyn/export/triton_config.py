"""The config.pbtxt of a plan, in the text format of Triton's model_config.proto."""

from __future__ import annotations

import os

from google.protobuf.text_encoding import CEscape

from tftrt_dyn.export.bare_plan import BarePlan, Tensor

_TYPE_NAMES = {"FLOAT": "FP32", "HALF": "FP16"}  # The others have one name in TensorRT and Triton.


def config_text(name: str, plan: BarePlan) -> str:
    batch = _max_batch_size(plan)
    profiles = ", ".join(_quoted(str(index)) for index in range(len(plan.profiles)))
    lines = [
        f"name: {_quoted(name)}",
        'platform: "tensorrt_plan"',
        f"max_batch_size: {batch}",
        *(f"input {{ {_fields(tensor, batch)} }}" for tensor in plan.inputs),
        *(f"output {{ {_fields(tensor, batch)} }}" for tensor in plan.outputs),
        f"instance_group {{ kind: KIND_GPU profile: [{profiles}] }}",
        *["dynamic_batching { }"] * bool(batch),
    ]
    return "\n".join(lines) + "\n"


def _max_batch_size(plan: BarePlan) -> int:
    """0 unless Triton can join any requests up to some size, and clients still see the signature's shapes."""
    tensors = [*plan.inputs, *plan.outputs]
    if not plan.per_example or any(each.is_shape or len(each.shape) < 2 or each.shape[0] != -1 for each in tensors):
        return 0
    (low, high), *others = {(each.min[0], each.max[0]) for profile in plan.profiles for each in profile.shapes}
    return high if low <= 1 and not others else 0


def _fields(tensor: Tensor, batch: int) -> str:
    dims = list(tensor.shape[1:] if batch else tensor.shape)
    text = f"name: {_quoted(tensor.name)} data_type: TYPE_{_TYPE_NAMES.get(tensor.dtype, tensor.dtype)} dims: {dims}"
    return text + " is_shape_tensor: true" * tensor.is_shape


def _quoted(text: str) -> str:
    return f'"{CEscape(os.fsencode(text), as_utf8=False)}"'
