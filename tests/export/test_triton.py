"""Plans come from whichever back end is installed, taken for `tensorrt`. Configs are read with Triton's own proto."""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tftrt_dyn
from tests import cases
from tests.support import save
from tftrt_dyn import ConversionError, ShapeRange
from tftrt_dyn.engine import backend
from tftrt_dyn.export import bare_plan, triton
from tftrt_dyn.runtime import cuda


def pretend(monkeypatch, name):
    library = SimpleNamespace(get=lambda: SimpleNamespace(name=name), ENTERPRISE=backend.ENTERPRISE)
    monkeypatch.setattr(triton, "backend", library)


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Exports a function. The result also has the network that was built."""
    pretend(monkeypatch, backend.ENTERPRISE)
    build_plan, built = bare_plan.build_plan, []
    monkeypatch.setattr(bare_plan, "build_plan", lambda *given: built.append(given[0]) or build_plan(*given))

    def run(function, specs, name="model", **options):
        source = save(function, tmp_path / "source", **specs)
        exported = tftrt_dyn.export_for_triton(source, tmp_path / "repository" / name, verify=False, **options)
        return SimpleNamespace(path=exported.path, assembly=built[-1])

    return run


def config_of(exported):
    # By path, since the package's own import needs the client's dependencies.
    path = Path(pytest.importorskip("tritonclient").__file__).parent / "grpc/model_config_pb2.py"
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    protos = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(protos)
    config = text_format.Parse((exported.path.parent / "config.pbtxt").read_text(), protos.ModelConfig())
    network = exported.assembly.definition
    assert [each.name for each in config.input] == [network.get_input(at).name for at in range(network.num_inputs)]
    assert [each.name for each in config.output] == [network.get_output(at).name for at in range(network.num_outputs)]
    return config, {
        each.name: (protos.DataType.Name(each.data_type), list(each.dims)) for each in (*config.input, *config.output)
    }


ROWS = {"x": cases.spec(None, 4)}


def scores(x):
    return {"scores": tf.nn.softmax(x * 2.0)}


def lookup(ids):
    return {"rows": tf.gather(np.eye(5, dtype=np.float32), ids)}


def test_rtx_plans_are_refused(tmp_path, monkeypatch):
    pretend(monkeypatch, backend.RTX)
    with pytest.raises(ConversionError, match="uses tensorrt_rtx, whose plans it cannot read"):
        tftrt_dyn.export_for_triton(tmp_path / "source", tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_independent_examples_are_batched_under_the_signatures_names(export):
    def function(input1, input0):
        total = tf.cast(input0, tf.float32) + input1
        return {"output1": total, "again": total, "echo": input1, 'a "b"\\ü': total > 0}

    specs = {"input1": cases.spec(None, 4), "input0": cases.spec(None, 4, dtype=tf.uint8)}
    exported = export(function, specs, name='my "model"', max_batch_size=8)
    assert (exported.path / "model.plan").stat().st_size and exported.path.name == "1"
    config, tensors = config_of(exported)
    assert (config.name, config.platform, config.max_batch_size) == ('my "model"', "tensorrt_plan", 8)
    assert config.HasField("dynamic_batching")
    assert tensors == {"input0": ("TYPE_UINT8", [4]), 'a "b"\\ü': ("TYPE_BOOL", [4])} | dict.fromkeys(
        ["input1", "output1", "again", "echo"], ("TYPE_FP32", [4])
    )


def test_a_model_that_mixes_examples_is_not_batched(export):
    shapes = [{"x": ShapeRange((1, 4), (2, 4), (4, 4))}, {"x": ShapeRange((5, 4), (64, 4))}]
    exported = export(lambda x: {"centred": x - tf.reduce_mean(x, 0), "sum": tf.reduce_sum(x)}, ROWS, shapes=shapes)
    config, tensors = config_of(exported)
    assert config.max_batch_size == 0 and not config.HasField("dynamic_batching")
    assert list(config.instance_group[0].profile) == ["0", "1"]
    assert {name: dims for name, (_, dims) in tensors.items()} == {"x": [-1, 4], "centred": [-1, 4], "sum": [1]}


def test_shape_inputs_are_marked(export):
    specs = {"x": cases.IMAGE, "size": cases.spec(2, dtype=tf.int32)}
    config, tensors = config_of(export(lambda x, size: {"y": tf.image.resize(x, size)}, specs, guard="drop"))
    assert {each.name: each.is_shape_tensor for each in config.input} == {"x": False, "size": True}
    assert config.max_batch_size == 0 and tensors["y"] == ("TYPE_FP32", [-1, -1, -1, 3])


def test_a_guard_is_refused_shown_or_dropped(export):
    specs = {"ids": cases.spec(None, 3, dtype=tf.int64)}
    with pytest.raises(ConversionError, match="guard='output'"):
        export(lookup, specs)
    shown, dropped = export(lookup, specs, "shown", guard="output"), export(lookup, specs, "dropped", guard="drop")
    config, tensors = config_of(shown)
    assert tensors["valid"] == ("TYPE_BOOL", [1]) and config.max_batch_size == 0
    assert list(config_of(dropped)[1]) == ["ids", "rows"]


def test_nms_gets_the_plan_with_its_loop(export):
    def function(boxes, scores):
        return {"kept": tf.image.non_max_suppression(boxes, scores, 5)}

    shapes = {"boxes": ShapeRange((1, 4), (40, 4)), "scores": ShapeRange((1,), (40,))}
    exported = export(function, {"boxes": cases.BOXES, "scores": cases.spec(None)}, shapes=shapes, guard="drop")
    assert exported.assembly.has_control_flow and not exported.assembly.recipe.optimistic
    config, tensors = config_of(exported)
    assert config.max_batch_size == 0 and tensors["kept"] == ("TYPE_INT32", [-1])


def test_an_edited_config_stays_while_it_fits(export):
    shared = export(scores, ROWS).path.parent / "config.pbtxt"
    edited = shared.read_text() + "version_policy { all { } }\n"
    shared.write_text(edited)
    assert export(scores, ROWS).path.name == "2" and shared.read_text() == edited
    wider = {"x": cases.spec(None, 6)}
    with pytest.raises(ConversionError, match="overwrite=True"):
        export(scores, wider)
    assert sorted(path.name for path in shared.parent.iterdir()) == ["1", "2", "config.pbtxt"]
    assert config_of(export(scores, wider, overwrite=True))[1]["x"] == ("TYPE_FP32", [6])


@pytest.mark.parametrize(
    ("function", "specs", "options", "message"),
    [
        (lambda x: {"y": tf.as_string(x * 2.0)}, ROWS, {}, "such as AsString"),
        (lambda x: {"x": x * 2.0}, ROWS, {}, "Two tensors are called 'x'"),
        (lambda x: {"y": x * 2.0, "z": tf.ones([2])}, ROWS, {}, "'z' does not come from the engine"),
        (lambda x, k: {"y": x * k}, ROWS | {"k": cases.spec()}, {}, "'k' is a scalar"),
        (scores, ROWS, {"mode": "explicit_batch", "samples": [np.ones((1, 4)), np.ones((2, 4))]}, "makes 2 plans"),
        (scores, ROWS, {"precision": "fp16"}, "do not overflow"),
        (scores, ROWS, {"guard": True}, "guard must be"),
        (scores, ROWS, {"signatures": ["a", "b"]}, "one signature"),
    ],
)
def test_what_a_plan_cannot_do_is_refused(export, tmp_path, function, specs, options, message):
    with pytest.raises(ConversionError, match=message):
        export(function, specs, **options)
    assert not list(tmp_path.glob("repository/model/*"))


def test_config_has_the_plans_shapes(export):
    """With a GPU they come from the loaded plan. This needs no tritonclient."""
    batched = (export(scores, ROWS, max_batch_size=8).path / "config.pbtxt").read_text()
    assert "max_batch_size: 8" in batched and 'output { name: "scores" data_type: TYPE_FP32 dims: [4] }' in batched
    specs = {"x": cases.IMAGE, "size": cases.spec(2, dtype=tf.int32)}
    resized = export(lambda x, size: {"y": tf.image.resize(x, size)}, specs, "resize", guard="drop")
    lines = (resized.path / "config.pbtxt").read_text().splitlines()
    assert 'input { name: "size" data_type: TYPE_INT32 dims: [2] is_shape_tensor: true }' in lines
    assert 'output { name: "y" data_type: TYPE_FP32 dims: [-1, -1, -1, 3] }' in lines


@pytest.mark.gpu
def test_the_plan_runs_with_tensorrt_alone(export):
    exported = export(lookup, {"ids": cases.spec(None, 3, dtype=tf.int64)}, guard="output")
    library, ids = backend.get(), np.array([[0, 4, 2], [1, 1, 3]], np.int64)
    arrays = {"ids": ids, "rows": np.zeros((2, 3, 5), np.float32), "valid": np.zeros(1, bool)}
    with cuda.OnDevice(0):
        runtime = library.trt.Runtime(library.logger)
        engine = runtime.deserialize_cuda_engine((exported.path / "model.plan").read_bytes())
        context, buffers = engine.create_execution_context(), {name: cuda.Buffer() for name in arrays}
        assert sorted(map(engine.get_tensor_name, range(engine.num_io_tensors))) == sorted(arrays)
        assert context.set_input_shape("ids", ids.shape)
        for name, array in arrays.items():
            address = buffers[name].reserve(array.nbytes)
            cuda.check(cuda.driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
            context.set_tensor_address(name, address)
        assert context.execute_async_v3(0)
        cuda.check(cuda.driver.cuCtxSynchronize())
        for name, array in arrays.items():
            cuda.check(cuda.driver.cuMemcpyDtoH(array.ctypes.data, buffers[name].address, array.nbytes))
            buffers[name].free()
        del context, engine
    assert arrays["valid"].all() and np.array_equal(arrays["rows"], np.eye(5)[ids])
