"""Write the converted SavedModel: the source's files, the new assets and the edited proto."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tftrt_dyn.engine import manifest
from tftrt_dyn.engine.built import BuiltEngine
from tftrt_dyn.engine.manifest import Asset
from tftrt_dyn.graph.rewrite import rewrite
from tftrt_dyn.graph.saved_model import PROTO_FILES, SavedModel
from tftrt_dyn.graph.splice import load_weights_from, pass_manifest, splice_engines
from tftrt_dyn.graph.stored import dump_graph
from tftrt_dyn.graph.units import Unit
from tftrt_dyn.graph.weights import WeightFile

_NOT_COPIED = (*PROTO_FILES, "fingerprint.pb")  # The fingerprint is the source's.


def write_model(model: SavedModel, engines: Mapping[Unit, Sequence[BuiltEngine]], folder: Path) -> None:
    """Consumes `model` and the units."""
    _copy_contents(model.path, folder, _NOT_COPIED)
    units = [unit for unit in engines if engines[unit]]
    if units:
        assets = folder / "assets"
        assets.mkdir(exist_ok=True)
        weights = WeightFile(assets, [unit.graph for unit in units])
        files = [weights.asset.file]

        def add(asset: Asset, contents: Any) -> Asset:
            asset.path(assets).write_bytes(contents)
            files.append(asset.file)
            return asset

        built = [engine for unit in units for engine in engines[unit]]
        for engine in built:
            graph = dump_graph(engine.segment.graph, weights.offset)
            engine.entry.segment, engine.entry.weights = add(Asset.of(graph, "segment.json"), graph), weights.asset
            for index, (plan, contents) in enumerate(zip(engine.entry.plans, engine.plans, strict=True)):
                add(plan.asset or Asset.of(contents, "plan"), contents)
                if plan.bucketed:
                    add(plan.bucketed, engine.bucketed[index][1])
        text = manifest.serialise([engine.entry for engine in built])
        add(Asset.of(text, "manifest.json"), text)
        for unit in units:
            splice_engines(unit.graph, [(engine.segment, engine.entry) for engine in engines[unit]])
            load_weights_from(weights, unit.graph)
            pass_manifest(unit.graph)
        rewrite(model, units, list(dict.fromkeys(reversed(files))))
    (folder / PROTO_FILES[0]).write_bytes(model.proto.SerializeToString())


def _copy_contents(source: Path, folder: Path, skipped: Sequence[str] = ()) -> None:
    """Follows links and drops permissions, so that the copy of a read-only or cached model stands alone."""
    folder.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.is_dir():
            _copy_contents(path, folder / path.name)
        elif path.name not in skipped:
            shutil.copyfile(path, folder / path.name)
