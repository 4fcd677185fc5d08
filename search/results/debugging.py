"""Finds one trial in a search's folder, and says what it printed. It needs neither MLflow nor the search's data."""

from model.errors import InputError
from search.storage.folder import SearchFolder
from search.storage.trial_log import TrialLog
from search.trials.record import TrialRecord
from search.trials.study import DamagedStudy, read_records


def find_trial(folder: SearchFolder, number: int) -> TrialRecord:
    if not folder.study.exists():
        raise InputError(f"There are no trials to read: {folder.study} does not exist.")
    try:
        records = {record.number: record for record in read_records(folder.study)}
    except DamagedStudy as error:
        raise InputError(f"{folder.study} is damaged ({error}).") from error
    if number not in records:
        latest = f" Its latest is {max(records)}." if records else ""
        raise InputError(f"The search {folder.name!r} has no trial {number!r}.{latest}")
    return records[number]


def has_run(record: TrialRecord) -> bool:
    """Whether a worker took a step of the trial, or failed at it."""
    return bool(record.step or record.traceback or record.deaths)


def trial_output(folder: SearchFolder, number: int) -> str:
    """A line on the trial's state, and then its output and traceback."""
    record = find_trial(folder, number)
    log = TrialLog(folder, number)
    if record.is_over:
        state: str = record.status
    else:
        state = "is running" if folder.is_running else "is paused"
    heading = f"Trial {number} of {folder.name} {state}"
    if not (has_run(record) or log.exists):
        heading += ", and has not trained"
    elif not log.exists:
        heading += ". No output of it was recorded"
    if record.deaths:
        heading += f". What a lost worker printed last is in {folder.ray_log}"
    return f"{heading}.\n{log.text(record)}"
