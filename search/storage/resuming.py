"""Whether a stored search may go on with these inputs: its data must be the same, and its space the same or wider."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from model.config import TrialConfig
from model.errors import InputError
from model.tasks_file.overlap import are_among
from search.space.inputs import MAY_CHANGE, Inputs
from search.space.sections import ABLATION_SAMPLERS
from search.storage.folder import SearchFolder
from search.trials.finalists import proposed
from search.trials.study import DamagedStudy, read_records

_COMES_WITH_NEW_OPTIONS = ("the weights of ", "the extra data of ", "the symmetric tasks")


def changed_keys(folder: SearchFolder, inputs: Inputs, fingerprint: dict[str, str]) -> list[str]:
    """The keys under `trial` that differ from the search's last run. Raises `InputError` if it can't go on.

    The space may change as long as it still holds every trial that was drawn from it. A grid may not change.
    """
    before = folder.manifest["fingerprint"]
    if "the rows" in before:  # they are a grid, whether or not an earlier release stored that
        before.pop("search.sampler", None)
    changes = [key for key in before | fingerprint if _matters(key, before.get(key), fingerprint.get(key))]
    if not changes:
        return []
    of_space = [key for key in changes if key.startswith("trial.")]
    added = [key for key in changes if of_space and key not in before and key.startswith(_COMES_WITH_NEW_OPTIONS)]
    reason = "Its trials would not be comparable."
    if len(of_space) + len(added) == len(changes) and inputs.space.sampler != "grid":
        with explaining_damage(folder):
            records = proposed(read_records(folder.study))
        space = inputs.space.trial
        outside = (
            record for record in records if space.picks_of(TrialConfig.stored(record.config), inputs.tasks) is None
        )
        if (first := next(outside, None)) is None:
            _check_unseen(inputs, [name for name in inputs.encoders if f"the weights of {name}" in added])
            return of_space
        reason = f"A space may grow, but this one no longer holds trial {first.number}."
    lines = [
        f"  {key}: was {before.get(key, 'not set')[:200]}, is now {fingerprint.get(key, 'not set')[:200]}"
        for key in changes
    ]
    raise InputError(
        f"The search {folder.name!r} was started with another space or other data:\n" + "\n".join(lines) + "\n"
        f"{reason} Undo the change, or start a new search with --name. "
        f"`python -m search.run --name {shlex.quote(folder.name)}` resumes it with the space that it stored."
    )


def _check_unseen(inputs: Inputs, encoders: list[str]) -> None:
    """A new search leaves out the dev and test rows that an encoder trained on, but this one's rows are fixed."""
    for name in encoders:
        seen = inputs.encoders[name].trained_rows
        for item in inputs.data:
            if any(are_among(item.task, rows, seen).any() for rows in (item.dev, item.test) if rows):
                raise InputError(
                    f"The encoder {name} trained on dev or test rows of {item.task.name}, so it can't join this "
                    "search. A new search, with another --name, leaves those rows out of its scores."
                )


@contextmanager
def explaining_damage(folder: SearchFolder) -> Iterator[None]:
    """Turn a failure to read the folder's study into an `InputError` that says what can be done."""
    try:
        yield
    except DamagedStudy as error:
        raise InputError(f"{folder.study} is damaged ({error}). {folder.lost_study_advice}") from error


def _matters(key: str, before: str | None, now: str | None) -> bool:
    """Earlier releases stored keys that may now change."""
    if key == "search.sampler":
        return before != now and (before in ABLATION_SAMPLERS or now in ABLATION_SAMPLERS)
    return before != now and key.removeprefix("search.") not in MAY_CHANGE
