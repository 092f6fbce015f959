"""read, simplify, segment, convert, build, verify, write."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tftrt_dyn.describe import describe
from tftrt_dyn.engine import backend
from tftrt_dyn.engine.built import BuiltEngine
from tftrt_dyn.engine.compile import Compiler
from tftrt_dyn.engine.ranges import Inputs
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.ir import Ref
from tftrt_dyn.graph.oracle import oracle
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.graph.units import Unit, read_units
from tftrt_dyn.options import Options
from tftrt_dyn.output import check_destination, publish, staging_folder
from tftrt_dyn.report import Report
from tftrt_dyn.samples import Feed, Signatures, read_ranges, read_samples
from tftrt_dyn.write import write_model

PathLike = str | os.PathLike[str]
_QUIET_SECONDS = 5  # With no terminal, a conversion starts to log its steps after this long.


def convert(
    source: PathLike,
    destination: PathLike,
    *,
    samples: Any = None,
    shapes: Any = None,
    signatures: str | Sequence[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """Write a copy of the SavedModel `source` whose segments run as TensorRT engines. See docs/api.md."""
    settings, model = Options.named(options), SavedModel(source)
    target = check_destination(model.path, destination, overwrite)
    with staging_folder(target.parent) as folder, progress_steps(settings) as step:
        report, engines = compile_model(model, samples, shapes, signatures, settings, step)
        step("Writing the model")
        write_model(model, engines, folder)
        publish(folder, target, overwrite)
    return report


def analyze(
    source: PathLike,
    *,
    samples: Any = None,
    shapes: Any = None,
    signatures: str | Sequence[str] | None = None,
    **options: Any,
) -> Report:
    """The report that `convert` would give if every plan built and agreed. Nothing is built or written."""
    settings, model = Options.named(options), SavedModel(source)
    with progress_steps(settings) as step:
        return compile_model(model, samples, shapes, signatures, settings, step, build=False)[0]


def compile_model(
    model: SavedModel,
    samples: Any,
    shapes: Any,
    signatures: str | Sequence[str] | None,
    options: Options,
    step: Callable[[str], None] = lambda _: None,
    build: bool = True,
    on_inputs: Callable[[list[Unit], Signatures, dict[str, list[Feed]]], None] = lambda *_: None,
) -> tuple[Report, dict[Unit, list[BuiltEngine]]]:
    started = time.perf_counter()
    keys = list(model.signatures if signatures is None else [signatures] if isinstance(signatures, str) else signatures)
    if not keys or any(key not in model.signatures for key in keys):
        raise ConversionError(f"`signatures` names {keys}, and the model has {list(model.signatures)}.")
    step("Reading the model")
    units = read_units(model, keys)
    specs = {
        key: {name: unit.graph.spec(Ref(inner)) for name, inner in signature.inputs.items()}
        for unit in units
        for key, signature in unit.signatures.items()
    }
    feeds, ranges = read_samples(samples, specs), read_ranges(shapes, specs)
    on_inputs(units, specs, feeds)

    library = backend.get()
    report = Report({}, options.mode, options.precision, f"{library.name} {library.version}")
    engines: dict[Unit, list[BuiltEngine]] = {}
    for unit in units:
        inputs = Inputs({})
        for key, signature in unit.signatures.items():
            inner = signature.inputs
            inputs.names |= {name: public for public, name in inner.items()}
            inputs.add_samples([{inner[name]: array for name, array in feed.items()} for feed in feeds[key]])
            profiles = [{inner[name]: allowed for name, allowed in profile.items()} for profile in ranges[key]]
            inputs.ranges += [profile for profile in profiles if profile not in inputs.ranges]

        def observe(fetches: Sequence[Ref], unit: Unit = unit) -> Any:
            return oracle(unit.graph, fetches, model, unit.captures)

        compiler = Compiler(unit.graph, inputs, options, observe, step)
        built = compiler.build() if build else compiler.outline()
        for index, engine in enumerate(built, sum(map(len, engines.values()))):
            engine.entry.name = f"engine_{index}"
        engines[unit] = built
        report.signatures |= {
            key: describe(unit.graph, it, compiler.partition, built) for key, it in unit.signatures.items()
        }
    report.seconds = time.perf_counter() - started
    return report, engines


@contextlib.contextmanager
def progress_steps(options: Options) -> Iterator[Callable[[str], None]]:
    console, started = Console(stderr=True, quiet=not options.progress, markup=False), time.perf_counter()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("")

        def step(description: str) -> None:
            progress.update(task, description=description)
            if not console.is_terminal and (elapsed := time.perf_counter() - started) > _QUIET_SECONDS:
                console.print(f"tftrt_dyn [{elapsed:.0f} s] {description}")

        yield step
