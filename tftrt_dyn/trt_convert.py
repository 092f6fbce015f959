"""TF-TRT's API over `tftrt_dyn.convert`: `from tftrt_dyn import trt_convert as trt`. See docs/migration.md."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.autograph.impl.api import autograph_artifact

from tftrt_dyn import pipeline, profile_strategies
from tftrt_dyn.dot import to_dot
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.options import LARGEST_DIM, Options
from tftrt_dyn.output import check_destination, publish, staging_folder
from tftrt_dyn.report import Report
from tftrt_dyn.samples import Feed, declared_inputs, read_samples

InputFunction = Callable[[], Iterable[Any]]

DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES = 1 << 30
PROFILE_STRATEGY_RANGE = profile_strategies.RANGE
PROFILE_STRATEGY_OPTIMAL = profile_strategies.OPTIMAL
PROFILE_STRATEGY_RANGE_OPTIMAL = profile_strategies.RANGE_OPTIMAL
PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE = profile_strategies.IMPLICIT_BATCH


def supported_profile_strategies() -> list[str]:
    return [
        PROFILE_STRATEGY_RANGE,
        PROFILE_STRATEGY_OPTIMAL,
        PROFILE_STRATEGY_RANGE_OPTIMAL,
        PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE,
    ]


class TrtPrecisionMode:
    FP32, FP16, INT8 = "FP32", "FP16", "INT8"

    @staticmethod
    def supported_precision_modes() -> list[str]:
        return ["FP32", "FP16", "INT8", "fp32", "fp16", "int8"]


class TrtConversionParams(NamedTuple):
    max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES
    precision_mode: str = TrtPrecisionMode.FP32
    minimum_segment_size: int = 3
    maximum_cached_engines: int = 1
    use_calibration: bool = True
    allow_build_at_runtime: bool = True


DEFAULT_TRT_CONVERSION_PARAMS = TrtConversionParams()


class TrtGraphConverterV2:
    """Engines are built at the first of `build`, `save` and a call of the function that `convert` returns."""

    def __init__(
        self,
        input_saved_model_dir: pipeline.PathLike | None = None,
        input_saved_model_tags: Iterable[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        use_dynamic_shape: bool | None = None,
        dynamic_shape_profile_strategy: str | None = None,
        max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
        precision_mode: str = TrtPrecisionMode.FP32,
        minimum_segment_size: int = 3,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        allow_build_at_runtime: bool = True,
        conversion_params: TrtConversionParams | None = None,
    ) -> None:
        params = conversion_params or TrtConversionParams(
            max_workspace_size_bytes,
            precision_mode,
            minimum_segment_size,
            maximum_cached_engines,
            use_calibration,
            allow_build_at_runtime,
        )
        self._options: dict[str, Any] = {
            "precision": params.precision_mode,
            "min_segment_size": LARGEST_DIM if params.minimum_segment_size == -1 else params.minimum_segment_size,
            "max_runtime_plans": max(1, params.maximum_cached_engines),
            "build_at_runtime": bool(params.allow_build_at_runtime),
        }
        self._is_int8 = Options(**self._options).precision == "int8"
        self._needs_calibration = self._is_int8 and params.use_calibration
        self._strategy = _strategy_named(dynamic_shape_profile_strategy) if use_dynamic_shape else None
        self._source: Any = input_saved_model_dir
        self._tags = {input_saved_model_tags} if isinstance(input_saved_model_tags, str) else input_saved_model_tags
        self._key = input_saved_model_signature_key or "serving_default"
        self._is_converted = False
        self._calibration_feeds: list[Feed] = []
        self._build_feeds: list[Feed] = []
        self._built: _Built | None = None
        self._before_build: _Built | None = None  # A caller's tf.function may have traced it, and needs its files.

    def convert(self, calibration_input_fn: InputFunction | None = None) -> ConvertedFunction:
        """Check the model, and return its converted signature."""
        if self._is_converted:
            raise RuntimeError("convert() has been called already. Make a new converter to convert again.")
        if self._needs_calibration and not calibration_input_fn:
            raise ConversionError("INT8 needs calibration_input_fn, or use_calibration=False for a quantised model.")
        if calibration_input_fn and not self._needs_calibration:
            raise ConversionError("calibration_input_fn is only for precision_mode='INT8' with use_calibration=True.")
        model = SavedModel(self._source)
        tags, signatures = set(model.meta_graph.meta_info_def.tags), declared_inputs(model)
        if self._tags and set(self._tags) != tags:
            raise ConversionError(f"Only the model's graph tagged {sorted(tags)} converts, not {sorted(self._tags)}.")
        if self._key not in signatures:
            raise ConversionError(f"input_saved_model_signature_key is {self._key!r}. Pick one of {list(signatures)}.")
        self._source, self._tags, self._inputs = model.path.absolute(), tags, signatures[self._key]
        if calibration_input_fn:
            self._calibration_feeds = self._read(calibration_input_fn, "calibration_input_fn")
        self._is_converted = True
        if path := os.environ.get("TF_TRT_EXPORT_GRAPH_VIZ_PATH"):
            Path(path).write_text(to_dot(self._report()), encoding="utf-8")
        return ConvertedFunction(lambda: self._build().load(self._tags).signatures[self._key], self._inputs)

    def build(self, input_fn: InputFunction) -> None:
        """Build the engines for the feeds that `input_fn` yields."""
        if self._build_feeds:
            raise NotImplementedError("build() has been called already. Yield all the shapes from one input_fn.")
        if input_fn is None:
            raise RuntimeError("build() needs an input_fn that yields the model's inputs.")
        self._require_converted("build")
        self._build_feeds = self._read(input_fn, "input_fn")
        self._before_build, self._built = self._built or self._before_build, None
        try:
            self._build()
        except BaseException:
            self._build_feeds = []  # So that the caller can try other feeds.
            raise

    def save(
        self, output_saved_model_dir: pipeline.PathLike, save_gpu_specific_engines: bool = True, options: Any = None
    ) -> None:
        """Write the converted model, in place of any SavedModel there. The other arguments have no effect."""
        self._require_converted("save")
        target = check_destination(self._source, output_saved_model_dir, overwrite=True)
        with staging_folder(target.parent) as folder:
            shutil.copytree(self._build().path, folder, dirs_exist_ok=True)
            publish(folder, target, overwrite=True)

    def summary(
        self, line_length: int = 160, detailed: bool = True, print_fn: Callable[[str], Any] | None = None
    ) -> None:
        """Print the report line by line. `detailed` adds each engine's ops."""
        self._require_converted("summary")
        report = self._report()
        signature = report.signatures[self._key]
        lines = report.to_table(max(line_length, 80)).splitlines()
        for engine in signature.engines if detailed else ():
            lines += ["", engine.name, *(f"\t- {op}: {count}x" for op, count in sorted(engine.ops.items()))]
        inside = sum(engine.node_count for engine in signature.engines)
        total = inside + len(signature.native_ops)
        lines += ["", f"[*] Total number of TensorRT engines: {len(signature.engines)}"]
        for line in [*lines, f"[*] % of OPs Converted: {inside / max(total, 1):.2%} [{inside}/{total}]"]:
            (print_fn or print)(line)

    def _require_converted(self, method: str) -> None:
        if not self._is_converted:
            raise RuntimeError(f"Call convert() before {method}().")

    def _read(self, input_fn: InputFunction, name: str) -> list[Feed]:
        if not callable(input_fn):
            raise ConversionError(f"{name} must be a function that yields feeds, not a {type(input_fn).__name__}.")
        return read_samples(iter(input_fn()), {self._key: self._inputs})[self._key]

    def _arguments(self) -> dict[str, Any]:
        """Scripts often build on made-up data. It gives shapes, but must not calibrate or vouch for an engine."""
        feeds = self._build_feeds + self._calibration_feeds
        samples = self._calibration_feeds if self._is_int8 else [feed for feed in feeds if not _is_filler(feed)]
        arguments = self._options | {"signatures": self._key}
        shapes: Any = None
        if self._strategy and feeds:
            shapes = profile_strategies.profiles_for(self._strategy, feeds, self._inputs)
        elif len(samples) < len(feeds):
            shapes = pipeline.analyze(self._source, samples=feeds, **arguments).signatures[self._key].ranges
        return arguments | {"samples": samples, "shapes": shapes}

    def _build(self) -> _Built:
        self._built = self._built or _Built(self._source, self._arguments())
        return self._built

    def _report(self) -> Report:
        return self._built.report if self._built else pipeline.analyze(self._source, **self._arguments())


@autograph_artifact  # Inside a `tf.function`, AutoGraph would otherwise rewrite the whole conversion.
class ConvertedFunction:
    """The converted signature. As in TF-TRT, it also takes its inputs by position, in alphabetical order."""

    def __init__(self, load: Callable[[], Any], inputs: dict[str, Any]) -> None:
        self._load, self._inputs = load, inputs

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, tf.Tensor]:
        names = [*list(self._inputs)[: len(args)], *kwargs]
        if len(args) > len(self._inputs) or sorted(names) != list(self._inputs):
            raise TypeError(f"The inputs are {list(self._inputs)}; got {len(args)} by position and {list(kwargs)}.")
        given = zip(names, [*args, *kwargs.values()], strict=True)
        with tf.init_scope():
            function = self._load()
        return function(**{name: tf.convert_to_tensor(value, self._inputs[name].dtype) for name, value in given})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._load(), name)


class _Built:
    """A converted model in a folder that lasts as long as this object."""

    def __init__(self, source: Path, arguments: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tftrt_dyn-")
        self.path = Path(self._folder.name, "model")
        self.report = pipeline.convert(source, self.path, **arguments)
        self._model: Any = None

    def load(self, tags: Iterable[str] | None) -> Any:
        if self._model is None:
            self._model = tf.saved_model.load(os.fspath(self.path), tags)
        return self._model


def _strategy_named(name: str | None) -> str | None:
    known = {each.lower(): each for each in supported_profile_strategies()}
    if name is not None and str(name).lower() not in known:
        raise ConversionError(f"dynamic_shape_profile_strategy must be one of {list(known.values())}; got {name!r}.")
    return name and known[name.lower()]


def _is_filler(feed: Feed) -> bool:
    """Whether it has float arrays, and each repeats one number, as `np.zeros` does."""
    arrays = [array for array in feed.values() if array.dtype.kind == "f" and array.size > 1]
    return bool(arrays) and all(array.min() == array.max() for array in arrays)
