"""A direct call runs on the main thread, where a signal handler can raise at almost any moment."""

import contextlib
import itertools
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.runtime import fake_gpu, tiny
from tests.support import DEFAULT, save
from tftrt_dyn.runtime import general, shutdown
from tftrt_dyn.runtime.extra import ExtraPlan
from tftrt_dyn.runtime.settings import settings

X = np.ones((7, 512), np.float32)
SPARED = fake_gpu.__file__, str(Path(tf.__file__).parent)  # TensorFlow turns some interrupts into other errors.


def is_interrupted(function, moment):
    """Python handles a signal as a function starts, and as a built-in one returns."""
    steps = itertools.count()

    def interrupt(frame, event, _):
        is_the_products = not frame.f_code.co_filename.startswith(SPARED)
        if event in ("call", "c_return") and is_the_products and next(steps) == moment:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(interrupt)
        function(x=X)
        sys.setprofile(None)
    return next(steps) > moment


def on_another_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(action()), daemon=True)
    thread.start()
    thread.join(20)
    assert results, "it hangs or fails"
    return results[0]


@pytest.mark.parametrize("records", ["never", "at once"])
@pytest.mark.usefixtures("driver")
def test_an_interrupt_spoils_no_later_call_and_keeps_nothing_alive(tmp_path, monkeypatch, records):
    monkeypatch.setattr(general, "MOST_LANES", 1)
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # Pytest's would keep the model, through the frames.
    source = save(lambda x: {"y": x * 2}, tmp_path / "source", x=tf.TensorSpec([None, 512]))
    path = tiny.convert(source, tmp_path / "converted", samples=[X])
    extra = ExtraPlan([fake_gpu.PLAN], [fake_gpu.executor(records)])  # The longer way, of a plan built at run time.
    monkeypatch.setattr(settings, "reference", lambda *_: extra.executors[0])
    models = [tiny.load(path)]
    models[0].signatures[DEFAULT](x=X)

    moment = 0
    while is_interrupted(models[0].signatures[DEFAULT], moment):
        moment += 1
        answer = on_another_thread(lambda x=X + moment: models[0].signatures[DEFAULT](x=x)["y"])
        np.testing.assert_array_equal(answer, 2 * (X + moment))
    assert moment > 50 and not tiny.counters(path)[1] and not shutdown.running
    on_another_thread(extra.close)
    models.clear()
    tiny.collect()
    assert not tiny.stats_of(path)
