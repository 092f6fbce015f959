from pathlib import Path

from setuptools import setup

SUBPACKAGES = [path.parent for path in Path("tftrt_dyn").glob("**/__init__.py")]

setup(
    name="tftrt-dyn",
    version="0.4.1",
    description="Convert TensorFlow SavedModels to run on TensorRT, with dynamic shapes",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=sorted({"tftrt_dyn.converters", *(".".join(path.parts) for path in SUBPACKAGES)}),
    package_dir={"tftrt_dyn": "tftrt_dyn", "tftrt_dyn.converters": "converters"},
    package_data={"tftrt_dyn": ["py.typed"], "tftrt_dyn.export": ["*.c", "*.h"]},
    install_requires=[
        "tensorflow>=2.22",
        "tensorrt-rtx>=1.6,<1.7",  # 1.7 refuses the H100, the only GPU that the tests have run on.
        "absl-py",
        "cuda-bindings>=12.9",
        "ml-dtypes",
        "numpy<2.6",  # TensorFlow 2.22 allows 2.6, but fails to import with it.
        "rich",
    ],
    extras_require={
        "tensorrt": ["tensorrt>=11.1,<12"],
        "test": ["pytest", "pytest-xdist"],
        # For `pytest --slow` and benchmarks/.
        "benchmarks": ["huggingface-hub", "matplotlib", "safetensors", "scikit-image", "tf2onnx", "tokenizers>=1"],
    },
    entry_points={"console_scripts": ["tftrt-dyn = tftrt_dyn.cli:run"]},
)
