"""Register new asset files with each of TensorFlow's loaders, and get the manifest's path into the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

from tftrt_dyn.graph.ir import Ref
from tftrt_dyn.graph.saved_model import INIT_SIGNATURE, SavedModel

_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


class RegisteredAssets(NamedTuple):
    manifest_tensor: Ref  # At the top level, for the session and C++ loaders.
    manifest_object: int  # In the object graph, for `tf.saved_model.load`.


def register_assets(model: SavedModel, files: Sequence[str]) -> RegisteredAssets:
    """The first file is the manifest. The others are registered so that saving the model again keeps them."""
    meta = model.meta_graph
    with tf.Graph().as_default() as graph, tf.name_scope("tftrt_dyn_assets"):
        # Loaders feed assets' paths only to the init op, so a variable keeps the one that calls need.
        paths = [tf.constant(file, name="path") for file in files]
        handle = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=files[0])
        assign = tf.raw_ops.AssignVariableOp(resource=handle, value=paths[0])
        read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.string)
        init = tf.no_op("init")
    meta.graph_def.node.extend(graph.as_graph_def(add_shapes=True).node)
    _init_node(meta, init.name).input.append(f"^{assign.name}")

    in_collection = "saved_model_assets" in meta.collection_def
    listed = bool(meta.asset_file_def) or not in_collection
    objects = meta.object_graph_def
    first_object = len(objects.nodes)
    for index, (file, path) in enumerate(zip(files, paths, strict=True)):
        asset = AssetFileDef(filename=file, tensor_info={"name": path.name})
        if first_object:
            objects.nodes[0].children.add(node_id=len(objects.nodes), local_name=f"_tftrt_dyn_asset_{index}")
            objects.nodes.add().asset.asset_file_def_index = len(meta.asset_file_def)
            objects.nodes[-1].asset.SetInParent()
        if listed:
            meta.asset_file_def.append(asset)
        if in_collection:
            meta.collection_def["saved_model_assets"].any_list.value.add().Pack(asset)
    return RegisteredAssets(Ref.parse(read.name), first_object)


def _init_node(meta: Any, spare: str) -> Any:
    """The node that loaders run once. `spare` takes that role in a model that has none."""
    nodes = {node.name: node for node in meta.graph_def.node}
    if INIT_SIGNATURE in meta.signature_def:
        return nodes[Ref.parse(meta.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name).node]
    for key in _INIT_COLLECTIONS:
        if key in meta.collection_def:
            return nodes[Ref.parse(meta.collection_def[key].node_list.value[0]).node]
    meta.collection_def[_INIT_COLLECTIONS[0]].node_list.value.append(spare)
    # `tf.saved_model.load` fills the tables of a model with no init op, so the new one must too.
    if "table_initializer" in meta.collection_def:
        nodes[spare].input.extend(
            f"^{Ref.parse(name).node}" for name in meta.collection_def["table_initializer"].node_list.value
        )
    return nodes[spare]
