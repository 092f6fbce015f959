"""Open a SavedModel, with an error that names the remedy when there is none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef
from tensorflow.python.saved_model import loader_impl

from tftrt_dyn.engine.manifest import FILE_PREFIX
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph import ops
from tftrt_dyn.graph.parse import library_of

INIT_SIGNATURE = "__saved_model_init_op"
PROTO_FILES = ("saved_model.pb", "saved_model.pbtxt")
VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")


def is_saved_model(path: Path) -> bool:
    return any((path / name).is_file() for name in PROTO_FILES)


def summary(error: Exception) -> str:
    """The line of a TensorFlow error that says what went wrong, without the stack traces around it."""
    text = (
        str(getattr(error, "message", error)).partition("Original stack trace")[0].partition("=== Source Location")[0]
    )
    return next((line for line in reversed(text.splitlines()) if line[:1].strip()), "")[:300]


def cpu_session(graph: tf.Graph) -> Any:
    """A session that runs ops as they are written, and leaves the GPU's memory to TensorRT."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=config)


class SavedModel:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = locate(path)
        try:
            self.proto = loader_impl.parse_saved_model(os.fspath(self.path))
        except (OSError, UnicodeError) as error:
            raise ConversionError(f"{self.path} has a truncated or damaged saved_model.pb. Export it again.") from error
        serving = [meta for meta in self.proto.meta_graphs if "serve" in meta.meta_info_def.tags]
        if not self.proto.meta_graphs:
            raise ConversionError(f"{self.path} has an empty or truncated saved_model.pb. Export it again.")
        self.meta_graph = min(serving or self.proto.meta_graphs, key=lambda meta: len(meta.meta_info_def.tags))
        self.nodes = {node.name: node for node in self.meta_graph.graph_def.node}
        self.library = library_of(self.meta_graph.graph_def)
        self.signatures = {key: it for key, it in sorted(self.meta_graph.signature_def.items()) if key[:2] != "__"}
        if any(asset.filename.startswith(FILE_PREFIX) for asset in self.assets):
            raise ConversionError(f"{self.path} is already converted. Convert the original model instead.")
        if not self.signatures:
            raise ConversionError(
                f"{self.path} has no signatures. Save it with `tf.saved_model.save(..., signatures=...)`, "
                "or with `model.export(...)` in Keras."
            )
        for node in [*self.nodes.values(), *(node for each in self.library.values() for node in each.node_def)]:
            if node.op not in self.library:
                ops.op_def(node.op)

    @property
    def assets(self) -> list[Any]:
        """AssetFileDefs. Older TF1 models keep them in a collection."""
        listed = self.meta_graph.collection_def.get("saved_model_assets")
        packed = listed.any_list.value if listed else []
        return list(self.meta_graph.asset_file_def) or [AssetFileDef.FromString(item.value) for item in packed]

    @contextlib.contextmanager
    def session(self) -> Iterator[Any]:
        """The model, restored and initialised as a server would do it."""
        with cpu_session(tf.Graph()) as session:
            tags = self.meta_graph.meta_info_def.tags
            try:
                loader_impl.SavedModelLoader(os.fspath(self.path)).load(session, tags, clear_devices=True)
            except (tf.errors.OpError, ValueError) as error:
                raise ConversionError(
                    f"{self.path} does not load: its variables or assets are missing or truncated. "
                    f"Copy or export it again. TensorFlow said: {summary(error)}"
                ) from error
            yield session

    def read_constants(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The contents of top-level variables and Consts. Variables that hold nothing after loading are left out."""
        found = {n: tf.make_ndarray(self.nodes[n].attr["value"].tensor) for n in names if self.nodes[n].op == "Const"}
        with self.session() as session:
            reads, ready = {}, {}
            for name in set(names) - set(found):
                handle = session.graph.get_operation_by_name(name).outputs[0]
                if handle.dtype == tf.resource:
                    value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=handle.op.get_attr("dtype"))
                    # With the variable gone, numpy takes over its memory instead of copying it.
                    with tf.control_dependencies([value]):
                        destroyed = tf.raw_ops.DestroyResourceOp(resource=handle)
                    with tf.control_dependencies([destroyed]):
                        reads[name] = tf.identity(value)
                    ready[name] = tf.raw_ops.VarIsInitializedOp(resource=handle)
                else:
                    reads[name], ready[name] = handle, tf.raw_ops.IsVariableInitialized(ref=handle)
            ready = session.run(ready)
            wanted = {name: read for name, read in reads.items() if ready[name] and read.dtype.is_numpy_compatible}
            values = session.run(wanted)
        return found | {name: np.asarray(values[name], read.dtype.as_numpy_dtype) for name, read in wanted.items()}


def locate(given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ConversionError(
            f"Expected the path of a SavedModel, got a {type(given).__name__}. Save the model first "
            "(`model.export(path)` in Keras), or pass it to `export_for_serving`."
        )
    path = Path(given).expanduser()
    if path.name in PROTO_FILES and path.is_file():
        return path.parent
    if is_saved_model(path):
        return path
    if not path.exists():
        raise ConversionError(f"{path} does not exist. Pass the local folder that holds saved_model.pb.")
    if path.suffix in (".keras", ".h5", ".hdf5"):
        raise ConversionError(
            f"{path} is a Keras file, not a SavedModel. Export it first: "
            f"keras.saving.load_model({os.fspath(path)!r}).export('saved_model')"
        )
    inner = sorted(filter(is_saved_model, path.iterdir() if path.is_dir() else ()), key=lambda p: (len(p.name), p.name))
    remedy = f"Pass one of the folders in it, such as {inner[-1]}." if inner else "Pass the folder that holds it."
    raise ConversionError(f"{path} is not a SavedModel: it has no saved_model.pb. {remedy}")
