"""The ops that the fuzzer composes. Each is `function(draw, x, y)`, where y has x's type and broadcasts with it."""

import enum
from collections.abc import Callable
from typing import NamedTuple

FLOAT32 = ("float32",)
FLOATS = (*FLOAT32, "float16")
INTEGERS = ("int32", "int64")
SIGNED = (*FLOATS, *INTEGERS)
NUMBERS = (*SIGNED, "uint8")
BOOLEAN = ("bool",)
ANY = (*NUMBERS, *BOOLEAN)


class Kind(enum.Enum):
    EXACT = "keeps exact data exact"
    ROUNDS = "may differ from TensorFlow in the last bits"
    TOUCHY = "needs exact data: it is discontinuous, or the GPU shortens its operands"
    TOUCHY_ROUNDS = "both"
    FINAL = "touchy, and gives a size that depends on data, so no op follows it"


class Op(NamedTuple):
    name: str
    function: Callable
    dtypes: tuple[str, ...]
    kind: Kind


FAMILIES: dict[str, list[Op]] = {}


def add(family, dtypes, kind, **functions):
    FAMILIES.setdefault(family, []).extend(Op(name, function, dtypes, kind) for name, function in functions.items())


def op(family, dtypes, kind=Kind.EXACT):
    return lambda function: add(family, dtypes, kind, **{function.__name__: function})
