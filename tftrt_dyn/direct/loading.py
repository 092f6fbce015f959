"""Give the converted functions of a model their shortcuts, as `tf.saved_model.load` makes them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from tensorflow.python.autograph.impl.api import autograph_artifact
from tensorflow.python.saved_model import registration

from tftrt_dyn.direct.shortcut import Shortcut
from tftrt_dyn.graph.rewrite import CONVERTED_FUNCTIONS


class ConvertedFunctions:
    """An object of the SavedModel that depends on those functions. Nothing refers to it, so it goes after loading."""

    @classmethod
    def _deserialize_from_proto(cls, dependencies: Mapping[str, Any], **_: Any) -> ConvertedFunctions:
        for function in dependencies.values():
            traces = getattr(function, "concrete_functions", [function])
            if len(traces) == 1:
                function._tftrt_dyn_shortcut = Shortcut()
                function.__class__ = _with_shortcut(function.__class__)
        return cls()


def register() -> None:
    if registration.get_registered_class(CONVERTED_FUNCTIONS) is None:
        registration.register_serializable(*CONVERTED_FUNCTIONS.split("."))(ConvertedFunctions)


@functools.cache
def _with_shortcut(base: Any) -> type:
    """A subclass, so that all else that takes a function of TensorFlow's still takes this one. AutoGraph skips it."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._tftrt_dyn_shortcut.call(self, base.__call__, args, kwargs)

    return autograph_artifact(type(base.__name__, (base,), {"__call__": call}))
