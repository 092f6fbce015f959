import shutil

import pytest

import tftrt_dyn
from tests.runtime import fake_gpu, tiny
from tests.support import engines_running
from tftrt_dyn.runtime import chunks, cuda, pinned_arrays, staging


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return tiny.save_tiny(tmp_path_factory.mktemp("tiny") / "source")


@pytest.fixture(scope="session")
def pristine(source):
    return tiny.convert(source, source.with_name("converted"))


@pytest.fixture
def converted(pristine, tmp_path):
    """A copy with counters of its own, which the test may damage."""
    return shutil.copytree(pristine, tmp_path / "converted")


@pytest.fixture
def running():
    with engines_running():
        yield
        tftrt_dyn.wait_until_idle()


@pytest.fixture
def strict():
    tftrt_dyn.set_strict()
    yield
    tftrt_dyn.set_strict(None)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. Other tests share one, so that the GPU compiles their kernels once."""
    tftrt_dyn.wait_until_idle()
    monkeypatch.setenv("TFTRT_DYN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def driver(monkeypatch):
    """A stand-in for the GPU, on which small tensors take the ways of large ones."""
    if cuda.device_count():
        pytest.skip("it would replace the driver under real engines")
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 12)
    monkeypatch.setattr(staging, "PIECE_BYTES", 1 << 11)
    monkeypatch.setattr(pinned_arrays, "LEAST_BYTES", 1 << 12)
    yield fake_gpu.install(monkeypatch)
    tftrt_dyn.wait_until_idle()
