"""What `search.distill` and `search.export` say of a student."""

import sys
from collections.abc import Sequence

from model.predictor import Predictor
from model.tasks import Task
from model.training.trainer import Evaluation
from search.utils.formatting import listed_scores


def note_step(evaluation: Evaluation, steps: int, tasks: Sequence[Task]) -> None:
    """Print one evaluation of the student, which trains for `steps` in all."""
    print(f"step {evaluation.step}/{steps}: {listed_scores(tasks, evaluation.dev.scores)}", file=sys.stderr)


def refit_notes(predictor: Predictor) -> list[str]:
    note = "Warning: the model was refitted on its dev rows, so every dev score here is too high. Only compare them."
    return [note] * bool(predictor.about.get("refitted"))
