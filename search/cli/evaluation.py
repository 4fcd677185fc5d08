"""What `search.evaluate` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType

from search.cli.tables import new_console, new_table
from search.results.evaluation import Evaluation
from search.results.mistakes import Analysis

_CLASSES_SHOWN, _TEXT_WIDTH = 20, 120


def comparison(first: Evaluation, second: Evaluation) -> str:
    """Whether one model is really better than the other."""
    ahead, behind = (first, second) if first.lead_over(second).value >= 0 else (second, first)
    lead = ahead.lead_over(behind)
    if not (lead.value or lead.low or lead.high):
        return "The two models score the same on these rows."
    by = f"by {lead.value:.4f} (95% interval {lead.low:+.4f} to {lead.high:+.4f})"
    if lead.low > 0:
        return f"{ahead.folder} is better, {by}. That is more than noise."
    return f"Neither is clearly better. {ahead.folder} leads {by}, which is within noise."


def print_evaluations(found: Sequence[Evaluation], file: Path) -> None:
    """The scores, any comparison, and then each model's classes and mistakes."""
    console, task = new_console(), found[0].analysis.task
    console.print(f"Scores for {task.name} on {len(found[0].analysis.labels):,} rows of {file}, with 95% intervals:\n")
    rows = [
        [str(each.folder), str(each.score), *([f"{each.confidence.calibration_error:.3f}"] if each.confidence else [])]
        for each in found
    ]
    console.print(new_table(["model", task.metric_name, "calibration error"][: len(rows[0])], rows))
    if found[1:]:
        console.print(f"\n{comparison(*found)}", soft_wrap=True)
    for each in found:
        if found[1:]:
            console.print(f"\n{each.folder}")
        if each.confidence and (effect := each.confidence.describe_threshold("With its threshold")):
            counting = " The scores count its likeliest class for every row." * each.analysis.task.can_abstain
            console.print(f"\n{effect}{counting}", soft_wrap=True)
        for title, table in _details(each.analysis):
            console.print(f"\n{title}\n")
            console.print(table)


def _details(analysis: Analysis) -> Iterator[tuple[str, RenderableType]]:
    if results := analysis.label_results:
        rows = [
            [
                each.label,
                f"{each.true:,}",
                *("" if x is None else f"{x:.3f}" for x in (each.precision, each.recall, each.f1)),
            ]
            for each in results[:_CLASSES_SHOWN]
        ]
        some = f"The {len(rows)} weakest of {len(results):,} classes (--json has all):"
        title = some if len(rows) < len(results) else "By class, from the weakest:"
        yield title, new_table(["class", "in the file", "precision", "recall", "F1"], rows, numeric_from=1)
    if analysis.confusions:
        rows = [[each.label, each.predicted, f"{each.count:,} of {each.true:,}"] for each in analysis.confusions]
        yield "The most confused classes:", new_table(["label", "predicted", "rows"], rows, numeric_from=2)
    if analysis.mistakes:
        rows = [
            [str(each.row), each.label, each.predicted, f"{each.size:.3g}", _shortened(" | ".join(each.texts))]
            for each in analysis.mistakes
        ]
        yield "The worst mistakes:", new_table(["row", "label", "predicted", analysis.size_name, "text"], rows)


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line[:_TEXT_WIDTH] + "…" * (len(line) > _TEXT_WIDTH)
