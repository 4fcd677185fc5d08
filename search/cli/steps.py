"""The progress of a student that trains in the command's own process."""

import sys
from collections.abc import Sequence

from model.tasks import Task
from model.training.trainer import Evaluation
from search.utils.formatting import listed_scores


def note_step(evaluation: Evaluation, steps: int, tasks: Sequence[Task]) -> None:
    """Print one evaluation of the student, which trains for `steps` in all."""
    print(f"step {evaluation.step}/{steps}: {listed_scores(tasks, evaluation.dev.scores)}", file=sys.stderr)
