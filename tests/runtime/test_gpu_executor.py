"""The copies, chunks and lanes of a call from the host, on a stand-in for the GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.runtime import fake_gpu
from tftrt_dyn import wait_until_idle
from tftrt_dyn.errors import GuardFailed
from tftrt_dyn.runtime import pinned_arrays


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
