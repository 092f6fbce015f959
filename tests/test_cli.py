import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tftrt_dyn
from tests.support import DEFAULT, save
from tftrt_dyn import ShapeRange, ValueRange, cli
from tftrt_dyn.cli import sample_files
from tftrt_dyn.cli.command import Exit
from tftrt_dyn.cli.shapes import read_shapes
from tftrt_dyn.dot import to_dot
from tftrt_dyn.graph.ir import Spec
from tftrt_dyn.report import NativeOp, Report, SignatureReport
from tftrt_dyn.runtime import cuda

RANGE = ["--minShapes=x:1x2", "--opt-shapes", "x:2x8", "--max_shapes=x:4x16"]
X = tf.TensorSpec([None, None])


@pytest.fixture
def command(capsys):
    """Runs a command with --json, checks its exit code, and returns what it printed."""

    def run(*arguments, code=Exit.OK, as_json=True):
        exit_code = cli.main(["tftrt-dyn", *map(str, arguments), *["--json"] * as_json])
        printed = capsys.readouterr()
        assert exit_code == code, printed
        return json.loads(printed.out) if as_json else printed

    return run


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save(lambda x: {"y": tf.tanh(x * 2 + 1)}, tmp_path_factory.mktemp("cli") / "source", x=X)


@pytest.fixture(scope="module")
def converted_once(source):
    assert cli.main(["tftrt-dyn", "convert", str(source), f"{source}_trt", *RANGE]) == Exit.OK
    return Path(f"{source}_trt")


@pytest.fixture
def converted(converted_once, tmp_path):
    """A copy, since engines' counters go by path and outlive a command that runs in this process."""
    return shutil.copytree(converted_once, tmp_path / "converted")


def test_the_program_is_quiet_and_prints_only_json(source):
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    arguments = [sys.executable, "-m", "tftrt_dyn", "analyze", source, "--json", "--noprogress"]
    arguments += ["--min_segment_size=9", "--require_one_engine"]
    root = Path(tftrt_dyn.__file__).parent.parent
    done = subprocess.run(arguments, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == Exit.NOT_ON_TENSORRT, done.stderr
    assert len(json.loads(done.stdout)["signatures"][DEFAULT]["native_ops"]) == 3
    assert "cpu_feature_guard" not in done.stderr and "INFO:" not in done.stderr


def test_convert_replaces_only_on_request(command, source, converted, tmp_path):
    out = shutil.copytree(converted, tmp_path / "out")
    assert "--overwrite" in command("convert", source, out, code=Exit.BAD_INPUT)["error"]
    report = command("convert", source, out, "--overwrite", "--precision=FP16", "--no-verify", *RANGE)
    [engine] = report["signatures"][DEFAULT]["engines"]
    assert engine["ranges"] == [{"x": {"min": [1, 2], "opt": [2, 8], "max": [4, 16]}}]
    assert (report["precision"], engine["error"]) == ("fp16", None)


INPUTS = {"a:0": Spec(tf.float32, (None, 3)), "size": Spec(tf.int32, (2,)), "s": Spec(tf.float32, ())}


@pytest.mark.parametrize(
    ("arguments", "profiles"),
    [
        (["--shapes=a:0:2x3,s:scalar"], [{"a:0": ShapeRange((2, 3)), "s": ShapeRange(())}]),
        (["--shapes='a:0':2X3, ", "--shapes= size:2"], [{"a:0": ShapeRange((2, 3)), "size": ShapeRange(2)}]),
        (["--min_shapes=a:0:1x3", "--max_shapes=a:0:8x3"], [{"a:0": ShapeRange((1, 3), max=(8, 3))}]),
        (["--min_shapes=size:-1x1", "--shapes=size:8x9"], [{"size": ValueRange((-1, 1), (8, 9))}]),
        (
            ["--shapes=a:0:1x3,size:4x4", "--shapes=a:0:5x3"],
            [{"a:0": ShapeRange((rows, 3)), "size": ValueRange((4, 4))} for rows in (1, 5)],
        ),
    ],
)
def test_shapes_are_written_as_for_trtexec(arguments, profiles):
    values, _ = cli.COMMANDS["analyze"].parse(["model", *arguments])
    assert read_shapes(values, {DEFAULT: INPUTS}) == profiles


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--shapes=x:1,2,3x"], Exit.USAGE, "name:1x64x64x3"),
        (["--shapes=x:1x2", "--opt_shapes=x:1x2"], Exit.USAGE, "Give one"),
        (["--min_shapes=x:1x2,x:1x3", "--max_shapes=x:1x4"], Exit.USAGE, "once for each profile"),
        (["--precison=fp16"], Exit.USAGE, "precision"),
        (["extra"], Exit.USAGE, "SOURCE"),
        (["--shapes=image:1x2"], Exit.BAD_INPUT, "['x']"),
        (["--shapes=1x2x3"], Exit.BAD_INPUT, "rank 2"),
        (["--min_shapes=x:4x2", "--max_shapes=x:1x2"], Exit.BAD_INPUT, "min <= opt <= max"),
        (["--signatures=predict"], Exit.BAD_INPUT, DEFAULT),
        (["--samples=nowhere.npz"], Exit.BAD_INPUT, "does not exist"),
    ],
)
def test_bad_flags(arguments, code, message, command, source):
    assert message in command("analyze", source, *arguments, code=code)["error"]


def test_help_and_errors_as_text(command):
    assert all(name in command("--help", as_json=False).out for name in cli.COMMANDS)
    assert tftrt_dyn.__version__ in command("--version", as_json=False).out
    assert "no command 'run'" in command("run", code=Exit.USAGE, as_json=False).err
    printed = command("analyze", "nowhere", code=Exit.BAD_INPUT, as_json=False)
    assert not printed.out and printed.err.startswith("tftrt-dyn: nowhere does not exist")


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_the_manual_has_every_flag(name, command):
    manual = (Path(__file__).parent.parent / "docs/cli.md").read_text()
    lines = command(name, "--help", as_json=False).out.splitlines()
    flags = [line.split(":")[0].strip() for line in lines if line.startswith("  --")]
    assert "--shapes" in flags
    assert [flag for flag in flags if f"`{flag}" not in manual and f"`--no{flag[2:]}" not in manual] == []


def test_samples_come_from_files_and_folders(command, source, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((1, 2)))
    np.savez_compressed(tmp_path / "b.npz", np.ones((3, 4)))
    np.save(tmp_path / "c.npy", np.ones((5, 6)))
    for given in ([tmp_path], sorted(tmp_path.iterdir())):
        report = command("analyze", source, "--mode=explicit_batch", "--samples", *given)
        [engine] = report["signatures"][DEFAULT]["engines"]
        assert [profile["x"]["max"] for profile in engine["ranges"]] == [[1, 2], [3, 4], [5, 6]]


class Touch:
    """Makes a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_sample_files(command, source, tmp_path, monkeypatch):
    np.savez(tmp_path / "objects.npz", x=np.array([Touch(tmp_path / "unpickled")]))
    np.savez(tmp_path / "names.npz", image=np.ones((1, 2)))
    np.savez_compressed(tmp_path / "large.npz", x=np.zeros((100, 100)))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "names.npz").read_bytes()[:100])
    (tmp_path / "empty.npz").touch()
    monkeypatch.setattr(sample_files, "MOST_SAMPLE_BYTES", 1000)
    messages = {"objects": "Python objects", "names": "['x']", "large": "GiB", "cut": "np.savez", "empty": "np.savez"}
    for name, message in messages.items():
        assert message in command("analyze", source, f"--samples={tmp_path / name}.npz", code=Exit.BAD_INPUT)["error"]
    assert not (tmp_path / "unpickled").exists()


def test_analyze_ranks_and_draws_what_splits_engines(command, tmp_path, monkeypatch):
    def model(x):
        split = tf.sin(tf.tanh(x * 2 + 1))
        return {"y": tf.cos(tf.cos(tf.tanh(split * 3 + 2))) + 5}

    monkeypatch.setenv("TF_TRT_OP_DENYLIST", "Sin,Cos")
    source = save(model, tmp_path / "source", x=X)
    blockers = command("analyze", source, "--dot", tmp_path / "graph.dot")["signatures"][DEFAULT]["blockers"]
    ranked = [(each["op"], each["between_engines"], len(each["nodes"])) for each in blockers]
    assert ranked == [("Sin", 1, 1), ("Cos", 0, 2), ("AddV2", 0, 1)]
    drawing = (tmp_path / "graph.dot").read_text()
    assert (drawing.count("->"), drawing.count("palegreen"), drawing.count("moccasin")) == (6, 2, 4)
    text = command("analyze", source, "--require_one_engine", code=Exit.NOT_ON_TENSORRT, as_json=False).out
    assert "from being one engine" in text


def test_names_stay_text_in_a_drawing():
    node = NativeOp('a"];b\\', "Op", "why", ["x&lt;"])
    drawing = to_dot(Report({'"key"': SignatureReport([], [node], [], {})}, "", "", ""))
    assert r'label="Op\na\"];b\\\nwhy"' in drawing and r'label="\"key\""' in drawing and "x&amp;lt;" in drawing


def test_verify_passes_and_says_where_it_ran(command, source, converted):
    result = command("verify", source, converted, *RANGE)
    assert result["ran_on"] == ("gpu" if cuda.device_count() else "reference executor")
    assert (result["passed"], result["engine_calls"], result["tolerance"]) == (True, 3, 0.005)
    assert result["outputs"][0]["error"] < 1e-4
    text = command("verify", source, converted, "--shapes=2x2", as_json=False).out
    assert "Passed" in text and ("reference executor" in text) == (not cuda.device_count())


def test_verify_fails_on_other_answers(command, converted, tmp_path):
    other = save(lambda x: {"y": tf.tanh(x * 2), "z": x}, tmp_path / "other", x=X)
    result = command("verify", other, converted, "--shapes=x:2x8", code=Exit.DISAGREES)
    assert result["outputs"][0]["error"] > 0.1 and result["outputs"][1]["error"] is None


def test_verify_fails_when_no_engine_answers(command, source, converted, tmp_path):
    outside = command("verify", source, converted, "--shapes=x:2x99", code=Exit.NOT_ON_TENSORRT)
    assert outside["fallbacks"] == {"out_of_range": 1}
    unconverted = command("verify", source, source, "--shapes=x:2x2", code=Exit.NOT_ON_TENSORRT)
    assert unconverted["without_engines"] == [DEFAULT]
    damaged = shutil.copytree(converted, tmp_path / "damaged")
    next(damaged.glob("assets/*.plan")).write_bytes(b"")
    assert command("verify", source, damaged, "--shapes=x:2x2", code=Exit.NOT_ON_TENSORRT)["fallbacks"] == {
        "damaged": 1
    }


def test_verify_says_what_it_needs(command, source, converted):
    assert "--shapes=x:1x1" in command("verify", source, converted, code=Exit.BAD_INPUT)["error"]
    assert "GiB" in command("verify", source, converted, "--shapes=x:999999x999999", code=Exit.BAD_INPUT)["error"]
    assert "already converted" in command("verify", converted, source, code=Exit.BAD_INPUT)["error"]


def test_verify_takes_strings_and_the_tolerance_of_the_precision(command, tmp_path):
    weights = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32) / 6
    specs = {"x": tf.TensorSpec([2, 32]), "tag": tf.TensorSpec([], tf.string)}
    source = save(lambda x, tag: {"y": tf.nn.relu(x @ weights + 1), "tag": tag + "!"}, tmp_path / "source", **specs)
    np.savez(tmp_path / "sample.npz", x=weights[:2], tag="café")
    samples = f"--samples={tmp_path / 'sample.npz'}"
    command("convert", source, tmp_path / "out", samples, "--precision=fp16")
    assert command("verify", source, tmp_path / "out", samples)["tolerance"] == 0.02


def test_benchmark_times_both_and_owns_up_to_fallbacks(command, source, converted):
    code = Exit.OK if cuda.device_count() else Exit.NOT_ON_TENSORRT
    result = command("benchmark", source, converted, "--shapes=x:2x8,x:1x4", "--calls=2", code=code)
    assert [each["shapes"] for each in result["results"]] == ["x:2x8", "x:1x4"]
    assert all(each["speedup"] == each["source_ms"] / each["converted_ms"] for each in result["results"])
    assert list(result["fallbacks"]) == ([] if cuda.device_count() else ["no_gpu"])
    assert "speed-up" in command("benchmark", source, converted, *RANGE, "--calls=1", code=code, as_json=False).out
