"""The report's opening, in plain words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from model.wording import counted
from search.results.chosen import Ensemble
from search.results.mistakes import Analysis
from search.results.report.effects import Comparison, Effect
from search.results.wording import make_up
from search.storage.description import Description
from search.trials.record import TrialRecord


def of_trials(records: Sequence[TrialRecord], is_finished: bool) -> str:
    """Whether the search is complete, and how many trials have each status."""
    counts = Counter("still under way" if not record.is_over else record.status for record in records)
    states = ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "none has started"
    return f"The search {'is complete' if is_finished else 'is not complete'}. Of its trials, {states}."


def of_sampling(records: Sequence[TrialRecord], about: Description) -> list[str]:
    """Sentences on which scores are from a sample of dev, if any are."""
    sentences = []
    if limited := [task for task, rows in about.rows["dev"].items() if len(rows) == about.max_dev_rows]:
        sentences.append(
            f"For {', '.join(limited)}, dev is limited to {about.max_dev_rows:,} rows, sampled at even intervals "
            "(search.max_dev_rows)."
        )
    if any(point.sample_scores for record in records for point in record.history):
        sentences.append(
            "Before a trial's last step, a large dev set was sampled (search.early_dev_rows). Learning curves and "
            "early comparisons of settings use that sample. Each trial's best score, and the model's, do not."
        )
    return sentences


def of_model(ensemble: Ensemble, built: Mapping[str, Any] | None) -> str:
    """Which model to use, and where it is. `built` is the summary of the ensemble that was written last."""
    if built is None:
        best = " and ".join(member.label for member in ensemble.members)
        return f"No model has been built from these trials yet. This page describes the best, {best}. To build it:"
    what = "an ensemble" if len(ensemble.members) > 1 else "one model"
    place = f"the model in {built['folder']}" if "folder" in built else "the model that search.ensemble wrote last"
    return f"Use {place}. It is {what}. {make_up(ensemble)}"


def of_settings(effects: Sequence[Effect], compared: Comparison) -> str:
    """Up to three settings that clearly mattered, each with its best value."""
    clear = [effect for effect in effects if effect.is_clear][:3]
    if not effects:
        return ""
    if not clear:
        return f"Over {counted(len(compared.trials), 'comparable trial')}, no setting stands out from chance."
    when = f" in the first {compared.share:.0%} of training" if compared.share < 1 else ""
    listed = "; ".join(f"{effect.setting}, best at {effect.best_value}" for effect in clear)
    return f"What mattered most{when}: {listed}."


def of_mistakes(analyses: Sequence[Analysis]) -> str:
    """A sentence per task, with its commonest confusion, its weakest label or its mean absolute error."""
    sentences = []
    for analysis in analyses:
        opening = f"On {analysis.task.name}, the" if len(analyses) > 1 else "The"
        if analysis.confusions:
            first = analysis.confusions[0]
            taken = f"“{first.label}” taken for “{first.predicted}”, in {first.count:,} of its {first.true:,} dev rows"
            sentences.append(f"{opening} commonest mistake is {taken}.")
        elif analysis.label_results and analysis.mistakes:
            last = analysis.label_results[0]
            weakest = f"“{last.label}”, with an F1 of {last.f1:.2f} on {counted(last.true, 'dev example')}"
            sentences.append(f"{opening} weakest label is {weakest}.")
        elif not analysis.task.classes:
            sentences.append(f"{opening} mean error is {abs(analysis.labels - analysis.predicted).mean():.3g}.")
    return " ".join(sentences)
