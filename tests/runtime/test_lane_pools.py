"""Who gets which lane, with lanes that need no GPU."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tftrt_dyn
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import general, recordings, turnstile
from tftrt_dyn.runtime.loan import Loan

EXAMPLE = SimpleNamespace(shapes=((1,),))


class FakeLane:
    size = 0
    is_closed = is_worn = False

    def __init__(self, plan=None, *_, **__):
        self._plan = plan

    def record(self, call, values, as_graph):
        if self._plan.failure and (as_graph or self._plan.failure != "not_capturable"):
            raise Fallback(self._plan.failure, "")

    def close(self):
        self.is_closed = True


def borrow(pool, *wanted, **options):
    pool.lend(loan := Loan(), *wanted, **options)
    return loan


@pytest.fixture
def make_recordings(monkeypatch):
    monkeypatch.setattr(recordings, "Lane", FakeLane)
    monkeypatch.setattr(recordings, "OnDevice", contextlib.nullcontext)

    def make(failure=None, needs_graph=True):
        plan = SimpleNamespace(best_profile=lambda shapes, profile: profile)
        loaded = SimpleNamespace(plan=plan, failure=failure, device=0)
        made = recordings.Recordings(loaded, True, needs_graph)
        return made, made.traffic(EXAMPLE.shapes, (), 0, None)

    return make


def test_a_shape_is_recorded_at_its_third_call_for_all_its_parts(make_recordings):
    pool, traffic = make_recordings()
    assert [pool.due(traffic, 4) for _ in range(3)] == [0, 0, 4]
    pool.add(traffic, EXAMPLE, 3, wait=True)
    assert not borrow(pool, [traffic] * 4, wait=True).lanes
    pool.add(traffic, EXAMPLE, 1, wait=True)
    assert len(set(borrow(pool, [traffic] * 4, wait=False).lanes)) == 4


def test_calls_that_need_several_lanes_never_share_one_or_wait_for_ever(make_recordings):
    (pool, traffic), held = make_recordings(), set()
    pool.add(traffic, EXAMPLE, 5, wait=True)

    def call(number):
        wanted = [traffic] * (1 + number % 4)
        lanes = (loan := borrow(pool, wanted, wait=True)).lanes
        is_alone = held.isdisjoint(lanes)
        held.update(lanes)
        threading.Event().wait(0.001)
        held.difference_update(lanes)
        loan.end()
        return is_alone

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(call, range(200), timeout=60))
    assert len(traffic.idle) == 5


@pytest.mark.parametrize(
    ("failure", "needs_graph", "ready"),
    [("not_capturable", False, 1), ("not_capturable", True, 0), ("out_of_memory", False, 0)],
)
def test_what_cannot_be_captured(make_recordings, failure, needs_graph, ready):
    pool, traffic = make_recordings(failure, needs_graph)
    pool.add(traffic, EXAMPLE, 1, wait=True)
    assert traffic.ready == traffic.ordered == ready
    assert ready or not any(pool.due(traffic, 1) for _ in range(100))


def test_unused_recordings_give_way(make_recordings, monkeypatch):
    monkeypatch.setattr(recordings, "MOST_RECORDINGS", 1)
    pool, old = make_recordings()
    pool.add(old, EXAMPLE, 1, wait=True)
    [lane], new = old.idle, pool.traffic(((2,),), (), 0, None)
    assert not pool.has_room(new, 1)
    old.last_used -= 2 * recordings.IDLE_SECONDS
    pool.has_room(new, 1)
    tftrt_dyn.wait_until_idle()
    assert lane.is_closed and pool.has_room(new, 1) and not borrow(pool, [old], wait=True).lanes


def test_general_lanes_are_few():
    pool = general.GeneralLanes(FakeLane)

    def call(_):
        [lane] = (loan := borrow(pool)).lanes
        threading.Event().wait(0.001)
        loan.end()
        return lane

    with ThreadPoolExecutor(16) as threads:
        assert 1 <= len(set(threads.map(call, range(200), timeout=60))) <= general.MOST_LANES


def test_a_general_lane_that_holds_many_shapes_is_dropped():
    pool = general.GeneralLanes(FakeLane)
    [lane] = (loan := borrow(pool)).lanes
    lane.is_worn = True
    loan.end()
    tftrt_dyn.wait_until_idle()
    assert lane.is_closed and borrow(pool).lanes != [lane]


def test_a_general_lane_that_cannot_be_made_takes_no_turn():
    def make():
        raise Fallback("out_of_memory", "")

    pool = general.GeneralLanes(make)
    for _ in range(general.MOST_LANES + 1):
        with pytest.raises(Fallback):
            pool.lend(loan := Loan())
        loan.end()


def test_the_turnstile_keeps_nobody_out_for_long():
    gate, everyone = turnstile.Turnstile(), threading.Barrier(3 * turnstile.MOST_AT_ONCE, timeout=60)

    def enter(_):
        with gate:
            return everyone.wait()

    with ThreadPoolExecutor(everyone.parties) as threads:
        assert sorted(threads.map(enter, range(everyone.parties))) == list(range(everyone.parties))
    assert gate._turns.qsize() == turnstile.MOST_AT_ONCE
