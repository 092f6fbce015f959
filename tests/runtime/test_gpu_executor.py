"""The copies, chunks and lanes of a call from the host, on a stand-in for the GPU."""

import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.runtime import fake_gpu
from tftrt_dyn import wait_until_idle
from tftrt_dyn.errors import GuardFailed
from tftrt_dyn.runtime import chunks, cuda, general, pinned_arrays, staging

pytestmark = pytest.mark.skipif(cuda.device_count() > 0, reason="it would replace the driver under real engines")


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 12)
    monkeypatch.setattr(staging, "PIECE_BYTES", 1 << 11)
    monkeypatch.setattr(pinned_arrays, "LEAST_BYTES", 1 << 12)
    yield fake_gpu.install(monkeypatch)
    wait_until_idle()


def check(executor, rows, seed=0):
    x = np.random.default_rng(seed).random((rows, 512), np.float32)
    np.testing.assert_array_equal(fake_gpu.run(executor, x), x * 2)


@pytest.mark.parametrize(("rows", "launches"), [(1, 1), (4, 2), (5, 2), (9, 3), (16, 4)])
def test_a_large_batch_runs_in_chunks_and_its_lanes_are_freed(driver, rows, launches):
    executor = fake_gpu.executor()
    check(executor, rows)
    assert driver.launches == launches
    executor.close()
    wait_until_idle()
    assert all(map(pinned_arrays.holds, driver.blocks))


def test_large_results_are_pinned_up_to_a_limit_and_never_overwritten(driver, monkeypatch):
    monkeypatch.setattr(pinned_arrays, "MOST_BYTES", 3 << 14)
    executor, views = fake_gpu.executor(), []
    for _ in range(2):
        views.clear()
        for number in range(8):
            views.append(fake_gpu.run(executor, np.full((7, 512), number, np.float32))[1:])
            wait_until_idle()
        assert [np.unique(view).tolist() for view in views] == [[2 * number] for number in range(8)]
        assert sum(pinned_arrays.holds(view.ctypes.data) for view in views) == 3


@pytest.mark.parametrize("records", ["never", "at once", "in the background"])
def test_threads_get_their_own_answers_between_failed_guards(driver, records):
    executor = fake_gpu.executor(records)

    def call(number):
        check(executor, 1 + number % 9, seed=number)
        with pytest.raises(GuardFailed):
            fake_gpu.run(executor, np.arange(9 * 512, dtype=np.float32)[::-1].reshape(9, 512) - 1)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(100), timeout=60))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("records", ["never", "at once"])
def test_an_interrupt_at_any_moment_spoils_no_later_call(driver, monkeypatch, records):
    monkeypatch.setattr(general, "MOST_LANES", 1)
    executor = fake_gpu.executor(records)
    check(executor, 7)

    def is_interrupted(moment):
        """Python handles a signal as a function starts, and as a built-in one returns."""
        steps = itertools.count()

        def interrupt(frame, event, _):
            is_the_products = frame.f_code.co_filename != fake_gpu.__file__
            if event in ("call", "c_return") and is_the_products and next(steps) == moment:
                raise KeyboardInterrupt

        x = np.ones((7, 512), np.float32)
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            fake_gpu.run(executor, x)
            sys.setprofile(None)
        return next(steps) > moment

    with ThreadPoolExecutor(1) as other:
        for moment in itertools.takewhile(is_interrupted, itertools.count()):
            other.submit(check, executor, 7, moment).result(timeout=20)
    assert moment > 50
