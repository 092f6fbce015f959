# Python's packages come from the python3 on PATH: install setup.py's requirements there first.

package(default_visibility = ["//visibility:public"])

py_library(
    name = "tftrt_dyn",
    srcs = glob(["tftrt_dyn/**/*.py"]),  # With converters/, through its link.
    data = glob([
        "tftrt_dyn/export/*.c",
        "tftrt_dyn/export/*.h",
    ]),
    imports = ["."],
)

# For a host that links TensorFlow's shared libraries itself.
cc_library(
    name = "loader",
    srcs = ["tftrt_dyn/export/loader.c"],
    hdrs = ["tftrt_dyn/export/loader.h"],
    includes = ["tftrt_dyn/export"],
    linkopts = [
        "-ldl",
        "-rdynamic",
    ],
    linkstatic = True,
    alwayslink = True,
)

# Add this to SUPPORTED_TENSORFLOW_OPS. It builds in a workspace that has @org_tensorflow, as Serving's does.
cc_library(
    name = "serving_op",
    tags = ["manual"],
    deps = [
        ":loader",
        "@org_tensorflow//tensorflow/c:kernels",
        "@org_tensorflow//tensorflow/c:ops",
        "@org_tensorflow//tensorflow/c:tf_datatype",
        "@org_tensorflow//tensorflow/c:tf_status",
        "@org_tensorflow//tensorflow/c:tf_tensor",
        "@org_tensorflow//tensorflow/c:tf_tstring",
    ],
    alwayslink = True,
)

cc_binary(
    name = "test_host",
    testonly = True,
    srcs = ["tests/export/host.c"],
    linkopts = ["-pthread"],
    tags = ["manual"],
    deps = [
        ":serving_op",
        "@org_tensorflow//tensorflow/c:c_api",
    ],
)

py_library(
    name = "test_files",
    testonly = True,
    srcs = glob([
        "benchmarks/**/*.py",
        "examples/*.py",
        "tests/**/*.py",
    ]),
    data = ["pyproject.toml"] + glob(
        [
            "*.md",
            "docs/**",
            "tests/**",
        ],
        exclude = [
            "**/*.py",
            "**/__pycache__/**",
        ],
    ),
    deps = [":tftrt_dyn"],
)

# One test for each file: tests/export/test_serving.py is //:export_test_serving.
[
    py_test(
        name = path[len("tests/"):-len(".py")].replace("/", "_"),
        size = "large",
        srcs = ["tests/bazel_main.py"],
        args = [path],
        legacy_create_init = False,
        main = "tests/bazel_main.py",
        deps = [":test_files"],
    )
    for path in glob(["tests/**/test_*.py"])
]

test_suite(name = "tests")
