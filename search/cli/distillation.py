"""What `search.distill` prints: its progress, and how the student compares with its teacher."""

import logging
from collections.abc import Mapping, Sequence, Sized

from model.tasks_file.task_data import TaskData
from search.cli.tables import new_console, new_table
from search.results.distillation import DevMeasurement
from search.utils.formatting import score_headers, shown_scores

logger = logging.getLogger(__name__)


def log_start(unlabelled: Mapping[str, Sized], shown: Mapping[str, int]) -> None:
    """Log each task's number of unlabelled rows. `shown` is how many of them the student has steps enough to see."""
    for task, rows in unlabelled.items():
        logger.info(f"{task}: {len(rows):,} unlabelled rows, after dropping any found in dev or test.")
        if shown[task] < len(rows):
            logger.warning(f"{task}: the student has time for {shown[task]:,} of them. Raise --steps for more.")
    logger.info("The teacher is labelling the training text.")


def print_comparison(
    teacher: DevMeasurement, best_member: DevMeasurement, student: DevMeasurement, data: Sequence[TaskData]
) -> None:
    """Print the dev scores and speed of the teacher, its members and the student, then what the student kept."""
    names = score_headers([item.task for item in data])
    rows = [
        ("teacher", shown_scores(teacher.scores), f"{teacher.rows_per_second:,.0f}"),
        ("its average member", shown_scores(teacher.average_member), ""),
        (
            "its best member",
            shown_scores(best_member.scores, best_member.untrained),
            f"{best_member.rows_per_second:,.0f}",
        ),
        ("student", shown_scores(student.scores), f"{student.rows_per_second:,.0f}"),
    ]
    cells = [[label, *(scores[name] for name in names), speed] for label, scores, speed in rows]
    new_console().print(new_table(["dev scores", *names.values(), "rows a second"], cells, numeric_from=1))
    gain = teacher.scores["mean"] - teacher.average_member["mean"]
    kept = student.scores["mean"] - teacher.average_member["mean"]
    print(f"\nThe student runs at {student.rows_per_second / teacher.rows_per_second:.1f} times the teacher's speed.")
    if gain > 0 and kept > 0:
        print(f"It keeps {kept / gain:.0%} of the teacher's gain over its average member.")
    else:
        print(f"Against the teacher's average member, the student scores {kept:+.4f} and the teacher {gain:+.4f}.")
    if student.scores["mean"] < best_member.scores["mean"]:
        print("The teacher's best member scores higher than the student. Try more --steps or more --unlabelled text.")
