import threading
from concurrent.futures import ThreadPoolExecutor

from tftrt_dyn.runtime import capture_gate


def test_a_capture_never_overlaps_a_load():
    inside, overlaps = [], []

    def work(kind):
        for _ in range(200):
            with getattr(capture_gate, kind)():
                inside.append(kind)
                threading.Event().wait(1e-4)
                overlaps.append("capturing" in (now := list(inside)) and len(now) > 1)
                inside.remove(kind)
            threading.Event().wait(1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, ["loading", "capturing"] * 2))
    assert len(overlaps) == 800 and not any(overlaps)


def test_loads_do_not_wait_for_each_other():
    both = threading.Barrier(2, timeout=60)

    def load(_):
        with capture_gate.loading():
            return both.wait()

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(load, range(2))) == [0, 1]
