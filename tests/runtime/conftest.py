import shutil

import pytest

import tftrt_dyn
from tests.runtime import tiny
from tests.support import engines_running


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
