"""What `search.evaluate` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType

from search.cli.tables import new_console, new_table
from search.results.evaluation import Evaluation
from search.results.mistakes import Analysis
from search.utils.formatting import shortened

_CLASSES_SHOWN = 20
_TEXT_WIDTH = 120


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


def print_evaluations(evaluations: Sequence[Evaluation], file: Path) -> None:
    """The scores, any comparison, and then each model's classes and mistakes."""
    console = new_console()
    first = evaluations[0]
    task = first.analysis.task
    console.print(f"Scores for {task.name} on {len(first.analysis.labels):,} rows of {file}, with 95% intervals:\n")
    headers = ["model", task.metric_name]
    if first.confidence:
        headers.append("calibration error")
    console.print(new_table(headers, map(_score_row, evaluations)))
    if len(evaluations) > 1:
        console.print(f"\n{comparison(*evaluations)}", soft_wrap=True)
    for evaluation in evaluations:
        if len(evaluations) > 1:
            console.print(f"\n{evaluation.folder}")
        if evaluation.confidence and (effect := evaluation.confidence.describe_threshold("With its threshold")):
            if evaluation.confidence.answered is not None:
                effect += " The scores count its likeliest class for every row."
            console.print(f"\n{effect}", soft_wrap=True)
        for title, table in _details(evaluation.analysis):
            console.print(f"\n{title}\n")
            console.print(table)


def _score_row(evaluation: Evaluation) -> list[str]:
    row = [str(evaluation.folder), str(evaluation.score)]
    if evaluation.confidence:
        row.append(f"{evaluation.confidence.calibration_error:.3f}")
    return row


def _details(analysis: Analysis) -> Iterator[tuple[str, RenderableType]]:
    if results := analysis.label_results:
        rows = []
        for result in results[:_CLASSES_SHOWN]:
            rates = ["" if rate is None else f"{rate:.3f}" for rate in (result.precision, result.recall, result.f1)]
            rows.append([result.label, f"{result.true:,}", *rates])
        title = "By class, from the weakest:"
        if len(rows) < len(results):
            title = f"The {len(rows)} weakest of {len(results):,} classes (--json has all):"
        yield title, new_table(["class", "in the file", "precision", "recall", "F1"], rows, numeric_from=1)
    if analysis.confusions:
        rows = [[pair.label, pair.predicted, f"{pair.count:,} of {pair.true:,}"] for pair in analysis.confusions]
        yield "The most confused classes:", new_table(["label", "predicted", "rows"], rows, numeric_from=2)
    if analysis.mistakes:
        rows = [
            [str(mistake.row), mistake.label, mistake.predicted, f"{mistake.size:.3g}", _on_one_line(mistake.texts)]
            for mistake in analysis.mistakes
        ]
        yield "The worst mistakes:", new_table(["row", "label", "predicted", analysis.size_name, "text"], rows)


def _on_one_line(texts: Sequence[str]) -> str:
    return shortened(" ".join(" | ".join(texts).split()), _TEXT_WIDTH)
