"""`WorkerPool`, with the test's own clock."""

from dataclasses import replace

import pytest

from search.engine.messages import Gpu
from search.engine.pool import RemoteWorker, WorkerPool
from search.engine.resources import TrialResources
from tests.search.clock import Clock

FIXED = TrialResources(cpus=1, gpus=1, slots=2, most_at_once=2, capacity=2)
GROWING = TrialResources(cpus=1, gpus=1, slots=0, most_at_once=8, capacity=8, may_grow=True)


@pytest.fixture
def clock():
    return Clock()


def join(pool, clock, node, number=0, node_gpus=1, problem=None):
    worker = RemoteWorker(None, Gpu(node, node, str(number), node_gpus), started=clock(), idle_since=clock())
    pool.expect(f"{node}{number}")
    pool.add(f"{node}{number}", worker, problem)
    return worker


def wait(pool, clock, seconds):
    for _ in range(seconds):
        clock.now += 1
        pool.watchdog.tick()


def test_the_newest_requests_are_cancelled_and_are_not_taken_for_hung(clock):
    pool = WorkerPool(GROWING, clock)
    for tune_id in "abc":
        pool.expect(tune_id)
        pool.watchdog.watch(tune_id)
    assert pool.cancel_beyond(1) == ["c", "b"]
    wait(pool, clock, 10)
    assert pool.watchdog.silent_for(5) == pool.expected == ["a"]


def test_a_node_is_avoided_once_workers_have_hung_at_their_start_twice_and_the_search_does_not_wait_for_ever(clock):
    pool = WorkerPool(GROWING, clock)
    for side_by_side in ("ab", "c"):
        assert not pool.avoided_nodes
        for tune_id in side_by_side:
            pool.expect(tune_id)
            pool.place(tune_id, "node")
        wait(pool, clock, 241)
        for tune_id in side_by_side:
            pool.take_hang(tune_id)
    assert pool.avoided_nodes == {"node"}
    assert pool.dead_end is None, "another node may come"
    wait(pool, clock, 420)
    assert "3 workers in a row died or hung" in pool.dead_end


def test_an_idle_worker_is_spare_after_half_a_minute_unless_it_is_the_last(clock):
    pool = WorkerPool(FIXED, clock)
    first, second = (join(pool, clock, node) for node in "ab")
    wait(pool, clock, 30)
    assert not pool.is_spare(first)
    wait(pool, clock, 1)
    assert pool.is_spare(first)
    pool.remove("a0")
    assert not pool.is_spare(second)


def test_a_bad_gpu_beside_a_good_one_is_held_only_while_a_worker_could_be_put_on_it(clock):
    pool = WorkerPool(GROWING, clock)
    holder = join(pool, clock, "a", node_gpus=2, problem="broken")
    pool.expect("next")
    wait(pool, clock, 60)
    assert not pool.is_spare(holder)
    assert not pool.gpus.given_up_nodes
    pool.cancel_beyond(0)
    assert pool.is_spare(holder)


def test_a_node_is_released_at_once_when_its_last_gpu_is_given_up(clock):
    pool = WorkerPool(GROWING, clock)
    workers = [join(pool, clock, "a", number, node_gpus=2, problem="broken") for number in (0, 1)]
    pool.expect("next")
    assert pool.gpus.given_up_nodes == {"a"}
    assert all(map(pool.is_spare, workers))
    workers[0].trial = 3
    assert not pool.is_spare(workers[0]), "a trial that shares the GPU may still end well"


@pytest.mark.parametrize(("per_trial", "nodes"), [(FIXED, "ab"), (GROWING, "abc")])
def test_it_is_a_dead_end_once_every_gpu_or_three_rented_nodes_are_bad(clock, per_trial, nodes):
    pool = WorkerPool(per_trial, clock)
    for node in nodes:
        assert pool.dead_end is None
        join(pool, clock, node, problem="broken.")
        pool.remove(f"{node}0")
    assert pool.dead_end == f"No GPU can be used. GPU 0 of {nodes[-1]}: broken."


def test_an_autoscaler_has_fifteen_minutes_to_replace_its_only_node(clock):
    pool = WorkerPool(replace(GROWING, capacity=1), clock)
    worker = join(pool, clock, "a")
    wait(pool, clock, 2000)
    pool.hear_from("a0")
    pool.gpus.given_up[worker.gpu] = "broken"
    pool.remove("a0")
    wait(pool, clock, 900)
    assert pool.dead_end is None
    wait(pool, clock, 1)
    assert "No GPU can be used" in pool.dead_end


def test_only_false_starts_in_a_row_are_a_dead_end(clock):
    pool = WorkerPool(FIXED, clock)

    def die_at_start(times):
        for _ in range(times):
            pool.expect("doomed")
            assert pool.take_death("doomed") is None

    die_at_start(9)
    join(pool, clock, "a")
    pool.remove("a0")
    die_at_start(9)
    assert pool.dead_end is None
    die_at_start(1)
    assert "10 workers in a row" in pool.dead_end
