"""What each TensorRT layer computes, in numpy. One module for each family of layers in tftrt_dyn.network."""

import importlib
import pkgutil

from tftrt_dyn.testing.layers.registry import LAYERS

__all__ = ["LAYERS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
