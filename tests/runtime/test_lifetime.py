import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from tests.runtime import tiny
from tests.runtime.tiny import check, counters, feed, load
from tests.support import stats_of
from tftrt_dyn.runtime.door import Door
from tftrt_dyn.runtime.engine import Engine
from tftrt_dyn.runtime.gpu import GpuExecutor
from tftrt_dyn.runtime.kernels import EngineKernel, WeightsKernel
from tftrt_dyn.runtime.plans import Plans
from tftrt_dyn.testing.executor import ReferenceExecutor

pytestmark = pytest.mark.usefixtures("running")


def test_sixteen_threads_with_mixed_shapes_get_their_own_answers(converted):
    model, shapes = load(converted), [(1, 1), (2, 4), (4, 8), (5, 9)]

    def work(thread):
        for step in range(12):
            with tf.device("/CPU:0" if thread % 2 else None):
                check(model, feed(*shapes[(thread + step) % 4], seed=100 * thread + step))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert counters(converted) == (16 * 9, {"out_of_range": 16 * 3})


def test_loads_and_drops_leave_nothing(converted):
    def alive():
        tiny.collect()
        gc.collect()
        kinds = Engine, Plans, Door, EngineKernel, WeightsKernel, GpuExecutor, ReferenceExecutor
        return {id(each) for each in gc.get_objects() if issubclass(type(each), kinds)}

    before = alive()
    for _ in range(3):
        model = load(converted)
        check(model, feed())
        check(model, feed(5))
        assert counters(converted) == (1, {"out_of_range": 1})
        del model
        gc.collect()
        assert not stats_of(converted)
    assert alive() <= before


def test_a_model_outlives_another_load_of_itself(converted):
    first, second = load(converted), load(converted)
    check(first, feed())
    check(second, feed())
    del first
    tiny.collect()
    check(second, feed())
    assert counters(converted) == (3, {})


def test_versions_and_an_overwritten_path_share_nothing(converted, tmp_path):
    other = tiny.save_tiny(tmp_path / "other", seed=1)
    old, beside = load(converted), load(tiny.convert(other, tmp_path / "2"))
    for _ in range(2):
        check(old, feed())
        check(beside, feed(), seed=1)
    assert counters(converted) == counters(tmp_path / "2") == (2, {})

    unused = load(tiny.convert(other, tmp_path / "3"))
    new = load(tiny.convert(other, converted, overwrite=True))
    for batch in (2, 5):
        check(new, feed(batch), seed=1)
    check(old, feed())
    assert sorted(each.engine_calls for each in stats_of(converted)) == [1, 3]

    # A model whose files are replaced before it has read them must not take up the new ones.
    tiny.convert(tiny.save_tiny(tmp_path / "third", seed=2), tmp_path / "3", overwrite=True)
    with pytest.raises(tf.errors.DataLossError, match="cannot be read"):
        check(unused, feed(), seed=1)


EXIT = """
import atexit, sys, threading
atexit.register(lambda: LATE and print("late", tiny.check(model, tiny.feed()) or tiny.check(model, tiny.feed())))
import tensorflow as tf, tftrt_dyn
from tests.runtime import tiny
from tests.support import engines_running
LATE, model, context = sys.argv[2] == "late", tiny.load(sys.argv[1]), engines_running()
context.__enter__()
busy = threading.Semaphore(0)

@tf.function
def slowly(x):
    delay = tf.reduce_sum(tf.sort(tf.random.uniform([100_000])))
    return model.signatures["serving_default"](x=x + tf.minimum(delay, 0))

def work(function, x):
    function(x=x)
    busy.release()
    while True:
        function(x=x)

threads = [] if LATE else [model.signatures["serving_default"], slowly] * 3
for index, function in enumerate(threads):
    x = tiny.feed(index + 1)
    threading.Thread(target=work, args=(function, tf.constant(x) if index else x), daemon=True).start()
for _ in threads:
    busy.acquire()
sys.exit(7)
"""


def test_the_process_exits_with_calls_in_flight(pristine):
    done = tiny.python(EXIT, pristine, "busy")
    assert done.returncode == 7 and "Traceback" not in done.stderr, done.stderr


def test_a_later_exit_handler_can_call_the_model(pristine):
    done = tiny.python(EXIT, pristine, "late")
    assert (done.returncode, done.stdout) == (7, "late None\n"), done.stderr
