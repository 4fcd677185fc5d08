"""What a trial printed, and how it was trained: the files under `runs/NAME/logs/`."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from search.storage.folder import SearchFolder
from search.trials.record import TrialRecord
from search.utils.formatting import MOST_OUTPUT, clipped

_USERS_ERROR = re.compile(r"(?:(?P<kind>\w+): )?.* (?P<place>\(.+, line \d+, in \S+\))", re.DOTALL)
_FRAME = re.compile(r'^  File ".+", line \d+, in \S+\n', re.MULTILINE)


@dataclass
class Attempt:
    """A trial's time on one worker. A pause or a worker's death leads to another."""

    time: float
    """When the driver first heard of it, as a Unix time."""
    environment: dict[str, str]
    """The hardware, the versions and the git commit, under the names of their MLflow tags."""
    changes: dict[int, Sequence[Any]] = field(default_factory=dict)
    """The trainer's `Conditions`, by the step from which they held."""


class TrialLog:
    """Two files that grow as a trial reports: its output, and its attempts as JSON Lines.

    A time limit may change the planned steps at every step, which is too much for the study to hold.
    """

    def __init__(self, folder: SearchFolder, number: int) -> None:
        self._output = folder.path / "logs" / f"{number}.txt"
        self._attempts = self._output.with_suffix(".jsonl")

    @property
    def exists(self) -> bool:
        return self._output.exists()

    def append(self, output: str, attempt: Attempt | None, changes: Mapping[int, Sequence[Any]]) -> None:
        """Add what one report brought. Only an attempt's first report has an `attempt`."""
        self._output.parent.mkdir(exist_ok=True)
        with self._output.open("a+b") as file:
            file.write(output.encode(errors="backslashreplace"))
            if output and file.tell() > MOST_OUTPUT:
                file.seek(0)
                shorter = clipped(file.read().decode(errors="replace"))
                file.truncate(0)
                file.write(shorter.encode())
        if attempt or changes:
            entry = (vars(attempt) if attempt else {}) | {"changes": changes}
            with self._attempts.open("a") as lines:
                lines.write(f"\n{json.dumps(entry)}")  # on a new line even if a kill cut the last one short

    def text(self, record: TrialRecord) -> str:
        """The trial's output so far, and then its traceback or its error."""
        output = self._output.read_bytes().decode(errors="replace") if self.exists else ""
        parts = output, record.traceback or record.error
        return "".join(part.removesuffix("\n") + "\n" for part in parts if part)

    def attempts(self) -> list[Attempt]:
        """In the order that they ran. Earlier releases recorded none."""
        attempts: list[Attempt] = []
        for line in self._attempts.read_bytes().splitlines() if self._attempts.exists() else ():
            with suppress(ValueError, IndexError):  # a line that is empty or cut short
                entry = json.loads(line)
                if "environment" in entry:
                    attempts.append(Attempt(entry["time"], entry["environment"]))
                attempts[-1].changes.update((int(step), values) for step, values in entry["changes"].items())
        return attempts


def without_users_words(record: TrialRecord) -> TrialRecord:
    """Of an error from the user's code, keep only the kind and the places. Its message may quote a text."""
    if not (record.error and record.traceback and (parts := _USERS_ERROR.fullmatch(record.error))):
        return record
    error = f"{parts['kind'] or 'An error'} {parts['place']}"
    return record.changed(error=error, traceback="".join(_FRAME.findall(record.traceback)) + error)
