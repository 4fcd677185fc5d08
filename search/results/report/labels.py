"""The report's section on the training labels: the most suspect, and what more of them would gain."""

import shlex
from typing import Any

from model.audit.learning_curve import LearningCurve, learning_curve
from model.errors import InputError
from model.objectives.metrics import METRICS
from model.tasks.base import Task
from search.results.chosen import Ensemble
from search.results.labels import LabelCheck
from search.utils.formatting import shortened

_OPERATIONS = 1e12  # over all tasks; seconds on a laptop
_SHOWN = 5
_CHARACTERS = 400


def label_sections(check: LabelCheck, ensemble: Ensemble) -> list[dict[str, Any]]:
    """The template's values for each task. One whose files can't be read has only a `problem`."""
    sections: list[dict[str, Any]] = []
    for task in (task for task in ensemble.tasks if not task.episodes):
        try:
            labelled = check.read(task.name)
            suspects = check.suspects(labelled, check.affordable_rows(labelled, _OPERATIONS / len(ensemble.tasks)))
        except (InputError, OSError) as error:
            sections.append({"task": task.name, "problem": f"The labels are not checked. {error}"})
            continue
        first = suspects.rows.drop(columns="conflict").head(_SHOWN)
        curve = learning_curve(labelled.task, labelled.examples)
        command = ["python", "-m", "search.labels", "--name", ensemble.search, "--task", task.name]
        sections.append(
            {
                "task": task.name,
                "problem": None,
                "checked": len(suspects.rows),
                "rows": len(labelled.examples),
                "suspects": [list(first), *([_shown(cell) for cell in row] for row in first.itertuples(index=False))],
                "notes": suspects.notes,
                "command": shlex.join([*command, "--out", "suspects.csv"]),
                "gain": curve and _gain(task, curve, ensemble.corrected[task.name].value, len(labelled.examples)),
                "curve": curve and _curve_table(task, curve),
            }
        )
    return sections


def _shown(cell: object) -> str:
    return f"{cell:.3g}" if isinstance(cell, float) else shortened(str(cell), _CHARACTERS)


def _gain(task: Task, curve: LearningCurve, score: float, rows: int) -> str:
    perfect = 0 if METRICS[task.metric_name].is_error else 1
    after = score + curve.closed * (perfect - score)
    return (
        f"Each doubling of its rows closes {curve.closed:.0%} of TF-IDF's gap to a perfect score. If this model learns "
        f"alike, {rows:,} more labels would take its {task.metric_name} from {score:.3f} to roughly {after:.3f}."
    )


def _curve_table(task: Task, curve: LearningCurve) -> list[list[str]]:
    return [
        ["training rows", f"TF-IDF's {task.metric_name}"],
        *([f"{rows:,}", f"{score:.3f}"] for rows, score in curve.scores.items()),
    ]
