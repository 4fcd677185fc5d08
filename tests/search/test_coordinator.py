"""`Coordinator`, with a real ledger. The test owns the clock, and plays the parts of Tune and of the workers."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from search.engine import coordinator
from search.engine.launch import Listener
from search.engine.messages import Gpu, Idle, Report, SnapshotLost, TrialFold
from search.engine.pause import Deadline, Pause
from search.engine.pool import RemoteWorker
from search.engine.resources import TrialResources
from tests.search.clock import Clock

HANG_SECONDS = 240


class FakeWorker(RemoteWorker):
    """Its `actor` is the test's `Tune`."""

    def start(self, assignment, checkpoint, reader):
        self.trial = assignment.number
        self.has_stepped = False
        self.actor.starts.append((assignment.number, checkpoint is not None))
        self.actor.paths.append(assignment.training_path)

    def start_fold(self, assignment, fold):
        self.shared_fold = TrialFold(assignment.number, fold)

    def release(self, now):
        self.trial = self.shared_fold = None
        self.idle_since = now

    def checkpoint(self):
        self.unsaved_seconds = 0
        return self.actor.fetch


class Tune:
    def __init__(self, driver, deadline=None, room=1):
        self.clock = Clock()
        self.pause = Pause()
        self.ledger = driver.ledger
        self.starts = []
        """The number of each trial that started, and whether it had a checkpoint."""
        self.paths = []
        self.fetch = lambda: {"step": np.ones(1)}
        publisher = SimpleNamespace(wake=lambda: None)
        per_trial = TrialResources(cpus=1, gpus=1, slots=1, most_at_once=1, capacity=room, most_with_folds=room)
        self.coordinator = coordinator.Coordinator(
            driver.inputs,
            driver.folder,
            self.ledger,
            publisher,
            Listener(),
            per_trial,
            deadline,
            self.pause,
            self.clock,
        )

    def join(self, tune_id, gpu=None):
        self.settle()
        assert self.coordinator.ask_for_worker(tune_id)
        return self.coordinator.on_idle(tune_id, Idle(self, gpu, None))

    def report(self, tune_id, seconds=3, **news):
        return self.coordinator.on_report(tune_id, Report(step=5, steps=24, seconds=seconds, **news))

    def wait(self, seconds):
        """Returns the workers that are found hung meanwhile."""
        hung = []
        for _ in range(seconds):
            self.clock.now += 1
            self.coordinator.tick()
            hung += self.coordinator.take_hung()
        assert self.coordinator.fault is None
        return hung

    def settle(self):
        for _ in range(2):  # a lost snapshot leads to another write
            self.ledger.writer.wait()
            self.coordinator.tick()


@pytest.fixture(autouse=True)
def fake_workers(monkeypatch):
    monkeypatch.setattr(coordinator, "RemoteWorker", FakeWorker)


@pytest.fixture
def tune(driver):
    tune = Tune(driver)
    yield tune
    tune.coordinator.close()


def test_a_silent_worker_is_replaced_and_its_trial_resumes_from_its_checkpoint(tune):
    tune.join("first")
    tune.report("first", seconds=300)
    tune.settle()
    assert tune.wait(HANG_SECONDS) == []
    assert tune.wait(1) == ["first"]
    tune.coordinator.on_death("first", out_of_memory=False)  # as Tune reports once it is killed
    tune.join("second")
    assert tune.starts == [(0, False), (0, True)]
    assert (tune.ledger.records[0].hangs, tune.ledger.records[0].deaths) == (1, 1)


def test_a_trial_that_hangs_twice_fails_even_over_a_new_checkpoint_and_a_resume(tune, driver):
    tune.join("first")
    assert tune.wait(HANG_SECONDS + 1) == ["first"]
    tune.settle()
    driver.reopen()
    tune = Tune(driver)
    tune.join("second")
    tune.report("second", seconds=300)
    assert tune.wait(HANG_SECONDS + 1) == ["second"]
    tune.join("third")
    assert tune.ledger.stored[0].status == "failed"
    assert "hung 2 times" in tune.ledger.stored[0].error
    assert tune.starts == [(0, False), (1, False)]


@pytest.mark.parametrize(("has_stepped", "later_path"), [(False, "plain"), (True, "auto")])
def test_a_gpu_keeps_to_the_plain_path_after_an_error_in_a_trials_start(has_stepped, later_path, tune, caplog):
    gpu = Gpu("node", "host", "0", 1)
    tune.join("first", gpu)
    if has_stepped:
        tune.report("first")
    tune.report("first", error="CUDA error: operation not permitted when stream is capturing", is_device_error=True)
    tune.join("second", gpu)
    tune.report("second", error="a bug of the trial's own")
    assert [number for number, _ in tune.starts] == [0, 0, 1]
    assert tune.paths == ["auto", later_path, later_path]
    assert ("take the plain path from now on" in caplog.text) != has_stepped


def test_a_worker_is_asked_for_each_later_fold_that_has_room_and_stops_when_the_trial_has_ended(driver):
    tune = Tune(driver, room=3)
    tune.join("owner")
    assert not tune.coordinator.ask_for_worker("too early")
    tune.report("owner", wanted_folds=range(5))
    tune.join("second")
    tune.join("third")
    assert not tune.coordinator.ask_for_worker("no room")
    workers = tune.coordinator.pool.workers
    assert [worker.shared_fold for worker in workers.values()] == [None, (0, 4), (0, 3)]
    tune.report("second", error="out of memory")
    assert workers["second"].is_idle
    assert not tune.ledger.records[0].is_over
    tune.report("third")
    assert not workers["third"].is_idle
    tune.report("owner", error="a bug of the trial's own")
    tune.report("third")
    assert workers["third"].is_idle
    tune.coordinator.close()


def test_a_fold_takes_no_share_of_a_trials_gpu(driver):
    tune = Tune(driver, room=3)
    first, second = (Gpu("node", "host", number, 2) for number in "01")
    tune.join("owner", first)
    tune.report("owner", wanted_folds=range(4))
    tune.join("beside it", first)
    tune.join("apart", second)
    assert [worker.shared_fold for worker in tune.coordinator.pool.workers.values()] == [None, None, (0, 3)]
    tune.coordinator.close()


def test_heartbeats_carry_a_worker_through_a_long_evaluation(tune):
    tune.join("slow")
    assert not tune.coordinator.needs_heartbeats
    for _ in range(15):
        assert tune.wait(200) == []
        assert tune.coordinator.needs_heartbeats
        tune.coordinator.pool.watchdog.hear("slow")
    assert tune.wait(HANG_SECONDS + 1) == ["slow"]


def test_a_driver_that_was_suspended_condemns_no_worker(tune):
    tune.join("first")
    tune.clock.now += 8 * 3600
    assert tune.wait(HANG_SECONDS - 10) == []
    assert tune.wait(20) == ["first"]


def test_a_new_worker_is_timed_only_once_it_has_a_place(tune):
    assert tune.coordinator.ask_for_worker("new")
    assert tune.wait(2 * HANG_SECONDS) == []
    tune.coordinator.pool.place("new", "node")
    assert tune.wait(HANG_SECONDS + 1) == ["new"]
    assert tune.coordinator.ask_for_worker("another")


def test_an_idle_worker_that_falls_silent_is_ended(tune):
    tune.join("idle")
    tune.pause.is_requested = True
    tune.wait(1)
    tune.report("idle")
    assert not tune.coordinator.pool.busy
    assert tune.wait(HANG_SECONDS + 1) == ["idle"]
    assert tune.ledger.records[0].hangs == 0


def test_a_late_message_from_a_hung_worker_changes_nothing(tune):
    tune.join("late")
    assert tune.wait(HANG_SECONDS + 1) == ["late"]
    assert not tune.report("late")
    assert not tune.coordinator.on_idle("late", Idle(tune, None, None))
    assert tune.wait(HANG_SECONDS + 1) == []
    assert tune.ledger.records[0].step == 0


def test_a_hang_that_loses_a_snapshot_still_counts(tune):
    killed = threading.Semaphore(0)

    def never_arrives():
        killed.acquire(timeout=60)
        raise SnapshotLost

    tune.fetch = never_arrives
    for tune_id in ("first", "second"):
        tune.join(tune_id)
        tune.report(tune_id, seconds=300)
        assert tune.wait(HANG_SECONDS + 1) == [tune_id]
        killed.release()
    tune.settle()
    assert tune.starts == [(0, False), (0, False)]
    assert tune.ledger.stored[0].status == "failed"


def test_a_gpu_on_which_trials_keep_hanging_is_given_up_and_its_node_released(tune):
    gpu = Gpu("node", "host", "0", node_gpus=1)
    for tune_id in ("first", "second", "third"):
        assert tune.join(tune_id, gpu)
        assert tune.wait(HANG_SECONDS + 1) == [tune_id]
    tune.settle()
    assert tune.coordinator.pool.gpus.given_up_nodes == {"node"}
    assert tune.coordinator.is_done
    assert "it failed 3 times in a row, last with a hang" in str(tune.coordinator.fault)


def test_the_deadline_pauses_the_search_once_its_trial_has_a_checkpoint(driver):
    tune = Tune(driver, Deadline(at=Clock().now + 100))
    tune.join("only")
    tune.wait(99)
    assert not tune.coordinator.timed_out
    tune.wait(1)
    assert tune.coordinator.timed_out
    assert not tune.coordinator.is_done
    tune.report("only")
    tune.settle()
    assert tune.coordinator.is_done
    assert driver.folder.checkpoint(0).exists()
    assert tune.starts == [(0, False)]


def test_a_pause_waits_ten_minutes_for_a_long_evaluation(tune):
    tune.join("slow")
    tune.pause.is_requested = True
    tune.settle()
    for _ in range(3):
        assert tune.wait(200) == []
        tune.coordinator.pool.watchdog.hear("slow")
    assert not tune.coordinator.is_done
    tune.wait(1)
    assert tune.coordinator.is_done


def test_the_search_gives_up_after_five_failures_with_no_score(tune):
    tune.join("only")
    for _ in range(5):
        assert not tune.coordinator.gave_up
        tune.report("only", error="a bug")
    tune.settle()
    assert tune.coordinator.gave_up
    assert tune.coordinator.is_done
    assert len(tune.starts) == 5
