"""What is said of few-shot models."""

from typing import TYPE_CHECKING

from model.proto.classifier import FewShotClassifier

if TYPE_CHECKING:
    from search.selection import Ensemble


def support_note(classifier: FewShotClassifier, rows: int) -> str:
    classes, (right, tried) = len(classifier.task().classes), classifier.leave_one_out()
    opening = f"The support has {rows:,} different rows in {classes:,} classes."
    if not tried:
        return f"{opening} With one row a class, there is no leave-one-out accuracy."
    alone = " A class's only row is not tried." * (tried < rows)
    return f"{opening} Leave-one-out accuracy: {right / tried:.4f} ({right:,} of {tried:,}).{alone}"


def shot_rows(ensemble: "Ensemble", task: str) -> list[list[str]]:
    """A header, then a row per model and split."""
    by_model, shape = ensemble.by_shots[task], next(each.episodes for each in ensemble.tasks if each.name == task)
    assert shape
    counts = sorted({shots for found in by_model.values() for shots in found})
    return [
        [f"{task}, {shape.ways}-way", *(f"{shots} shot{'s' * (shots > 1)}" for shots in counts)],
        *([name, *(str(found.get(shots, "")) for shots in counts)] for name, found in by_model.items()),
        ["chance", *[f"{1 / shape.ways:.4f}"] * len(counts)],
    ]
