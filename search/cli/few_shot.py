"""What `search.fewshot` prints about its support examples."""

from model.fewshot.classifier import FewShotClassifier


def support_note(classifier: FewShotClassifier, rows: int) -> str:
    """The size of the support set, which has `rows` different rows, and its leave-one-out accuracy."""
    classes, (right, tried) = len(classifier.task().classes), classifier.leave_one_out()
    opening = f"The support has {rows:,} different rows in {classes:,} classes."
    if not tried:
        return f"{opening} With one row a class, there is no leave-one-out accuracy."
    alone = " A class's only row is not tried." * (tried < rows)
    return f"{opening} Leave-one-out accuracy: {right / tried:.4f} ({right:,} of {tried:,}).{alone}"
