"""Detectors convert whole, from the uint8 image to the final boxes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.models import detectors
from tests.support import convert_and_compare


def check(detector, shapes, folder):
    batches = [detectors.images(*shape, seed=1) for shape in shapes]
    found = {name: np.asarray(tensor) for name, tensor in detector(batches[-1]).items()}
    assert found["count"].min() > 1 and len(np.unique(found["classes"])) > 1
    assert np.abs(found["boxes"][0] - found["boxes"][1]).max() > 0.1, "the boxes must depend on the image"
    detector.export(folder / "model")
    convert_and_compare(folder / "model", [{"image": batch} for batch in batches], engines=1, tolerance=1e-3)


def test_small_ssd(tmp_path):
    check(detectors.ssd(96, classes=7, detections=12, small=True), [(1, 120, 75), (2, 61, 200)], tmp_path)


def test_small_two_stage_detector(tmp_path):
    detector = detectors.two_stage(classes=5, proposals=20, detections=10, small=True)
    check(detector, [(1, 96, 64), (2, 51, 110)], tmp_path)


@pytest.mark.slow
def test_ssd(tmp_path):
    check(detectors.ssd(detections=20), [(1, 480, 640), (2, 300, 211)], tmp_path)


@pytest.mark.slow
def test_two_stage_detector(tmp_path):
    check(detectors.two_stage(detections=20), [(1, 320, 416), (2, 211, 300)], tmp_path)


@pytest.mark.slow
def test_the_example_runs():
    command = [sys.executable, "-m", "examples.detector"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "engine_calls=2" in result.stdout, result.stderr
