"""When kernels are saved, reused and dropped, with a cache that needs no GPU."""

import gc
import time
import weakref

import pytest

import tftrt_dyn
from tftrt_dyn.runtime import kernel_caches
from tftrt_dyn.runtime.kernel_caches import COMPILING_SECONDS, KernelCaches, give_up

pytestmark = pytest.mark.usefixtures("cache")
SLOW = 2 * COMPILING_SECONDS


class FakeCache:
    def __init__(self, contents):
        self.contents, self.writes = contents, 0

    def serialize(self):
        self.writes += 1
        return self.contents


@pytest.fixture
def caches(request):
    return lambda device=0: KernelCaches(request.node.name, device, FakeCache)


def test_a_later_process_starts_from_what_was_compiled(caches):
    first = caches()
    kernels = first.take("general", "other")
    for seconds, step in [(0, b"made"), (SLOW, b" and run"), (0, b" and prepared")]:
        kernels.cache.contents += step
        first.note(kernels, seconds, step)
    first.note(kernels, SLOW, b" and run")  # A busy host, since that was compiled before.
    assert kernels.cache.writes == 2
    assert caches().has("general") and not caches().has("other")
    assert caches().take("general", "other").cache.contents == b"made and run"
    assert caches().take("other", "general").cache.contents == b"made and run"


def test_one_that_is_given_up_serves_one_user_of_the_same_plan_and_device(caches):
    give_up(kernels := caches().take("general", ""))
    assert caches(device=1).take("general", "") is not kernels
    assert caches().take("other", "general") is not kernels
    assert caches().take("general", "") is kernels
    assert caches().take("general", "") is not kernels


def test_one_that_holds_many_shapes_is_not_reused(caches):
    owner = caches()
    kernels = owner.take("general", "")
    for size in range(kernel_caches.MOST_SLOW_STEPS):
        assert not kernels.is_worn
        owner.note(kernels, 0, ("quick", size))
        owner.note(kernels, SLOW, ("slow", size))
    give_up(kernels)
    assert kernels.is_worn and owner.take("general", "") is not kernels


def test_one_that_nobody_takes_is_freed(caches, monkeypatch):
    monkeypatch.setattr(kernel_caches, "SPARE_SECONDS", 0)
    give_up(kernels := caches().take("general", ""))
    alive, deadline = weakref.ref(kernels), time.monotonic() + 60
    del kernels
    while alive() and time.monotonic() < deadline:
        tftrt_dyn.wait_until_idle()
        gc.collect()
    assert not alive()
