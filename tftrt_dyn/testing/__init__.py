"""Test converters and converted models, with or without a GPU."""

from tftrt_dyn.options import MODES
from tftrt_dyn.testing.check import assert_same, check_converter
from tftrt_dyn.testing.loaded import reference_executor

__all__ = ["MODES", "assert_same", "check_converter", "reference_executor"]
