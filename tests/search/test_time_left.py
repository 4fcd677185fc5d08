from types import SimpleNamespace

import pytest

from search.cli import progress
from search.cli.log import printing
from search.cli.progress import TimeLeft
from search.engine.resources import TrialResources
from search.space.cost import Work
from search.trials.record import TrialRecord

OVER = {"status": "finished"}


def record_of(number, steps=10, **state):
    return TrialRecord(number=number, config={"evaluations": 1}, values={}, steps=steps, **state)


class Search:
    def __init__(self, works, trials, workers=1, resumed=()):
        self._records = {record.number: record for record in resumed}
        self._time_left = TimeLeft(works, self._records)
        self._trials = trials
        self._workers = workers

    def report(self, number, **state):
        """The seconds left once a trial has come to this state."""
        self._records[number] = record_of(number, **state)
        self._time_left.take_report(self._records[number])
        return self._time_left.seconds(self._trials, self._workers)


def test_the_last_evaluation_counts():
    search = Search([Work(30, 10)], trials=1)
    search.report(0, step=1, seconds=30)
    assert search.report(0, step=10, seconds=300) == pytest.approx(100)


def test_idle_workers_do_not_shorten_the_last_trial():
    search = Search([Work(20, 0), Work(100, 0)], trials=2, workers=2)
    search.report(0, **OVER, seconds=100)
    search.report(1, step=1, seconds=50)
    assert search.report(1, step=2, seconds=100) == pytest.approx(400)


def test_a_finalist_is_as_long_as_its_source():
    search = Search([Work(10, 0), Work(90, 0)], trials=3)
    search.report(0, **OVER, seconds=10)
    search.report(1, **OVER, seconds=90)
    assert search.report(2, finalist_of=1) == pytest.approx(90)


@pytest.mark.parametrize("state", [{}, {"step": 1, "seconds": 5}, OVER | {"seconds": 5}])
def test_there_is_no_estimate_before_a_step_is_timed_or_after_the_last(state):
    assert Search([Work(0.1, 0.2)], trials=1).report(0, **state) is None


def test_a_trial_that_starts_slowly_does_not_move_the_estimate():
    search = Search([Work(1, 0)], trials=2)
    assert search.report(0, **OVER, seconds=360) == pytest.approx(360)
    for step, compiling in [(1, 120), (2, 240), (50, 300), (100, 300), (200, 300), (6000, 300)]:
        left = search.report(1, steps=12_000, step=step, seconds=compiling + 0.03 * step)
        assert left == pytest.approx(360 - 0.03 * step)


def test_a_trial_that_failed_at_once_says_nothing_of_the_pace():
    search = Search([Work(1, 0)], trials=3)
    assert search.report(0, status="failed", seconds=1) is None
    assert search.report(1, **OVER, seconds=100) == pytest.approx(100)


def test_a_slow_trial_comes_to_be_judged_by_its_own_pace():
    search = Search([Work(1, 0)], trials=10, workers=2)
    for number in range(9):
        search.report(number, **OVER, seconds=100)
    search.report(9, steps=100, step=2, seconds=20)
    assert search.report(9, steps=100, step=80, seconds=800) == pytest.approx(200, rel=0.1)


def test_a_resumed_search_goes_by_its_new_pace():
    resumed = [record_of(0, **OVER, seconds=9000), record_of(1, step=5, seconds=4500)]
    search = Search([Work(1, 0)], trials=3, resumed=resumed)
    search.report(1, step=6, seconds=4510)
    assert search.report(1, step=7, seconds=4520) == pytest.approx(30 + 100)


def test_a_log_does_not_repeat_unchanged_progress(driver, capsys, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    records = {}
    shown = progress.Progress(driver.inputs, "toy", None)
    with printing(), shown.showing(records, TrialResources(1, 0, 1, 1, 1)):
        capsys.readouterr()
        for step in (3, 3, 3, 4, 4):
            records[0] = record_of(0, step=step)
            clock.now += 100
            shown.refresh([0], waiting=0, unwritten=0)
    assert capsys.readouterr().err.splitlines() == [f"0/30 trials done; trial 0 at step {step}/10" for step in (3, 4)]
