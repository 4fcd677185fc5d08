import pytest

from search.cli.time_left import TimeLeft
from search.space.cost import Work
from search.trials.record import TrialRecord


def seconds_left(works, trials, now, *states):
    """The search began at time 0, and has come to these states."""
    records = {}
    time_left = TimeLeft(works, records, 0)
    for number, state in enumerate(states):
        records[number] = TrialRecord(number=number, config={"evaluations": 1}, values={}, steps=10, **state)
    return time_left.seconds(trials, now)


def test_the_last_evaluation_counts():
    assert seconds_left([Work(30, 10)], 1, 300, {"step": 10, "seconds": 300}) == pytest.approx(100)


def test_idle_workers_do_not_shorten_the_last_trial():
    over, long = {"status": "finished"}, {"step": 2, "seconds": 100}
    assert seconds_left([Work(20, 0), Work(100, 0)], 2, 100, over, long) == pytest.approx(400)


def test_a_finalist_is_as_long_as_its_source():
    over = {"status": "finished"}
    assert seconds_left([Work(10, 0), Work(90, 0)], 3, 100, over, over, {"finalist_of": 1}) == pytest.approx(90)


@pytest.mark.parametrize("state", [{}, {"status": "finished"}])
def test_there_is_no_estimate_before_the_first_step_or_after_the_last(state):
    assert seconds_left([Work(0.1, 0.2)], 1, 5, state) is None
