"""The report's opening, in plain words."""

from collections import Counter
from collections.abc import Sequence

from model.objectives.metrics import with_means
from search.results.report.effects import Effect
from search.results.report.mistakes import Analysis
from search.results.selection import Ensemble
from search.results.wording import verdict
from search.trials.record import TrialRecord
from search.utils.formatting import format_duration

_ENOUGH_TRIALS, _CLEAR_EFFECT = 20, 0.1


def of_trials(records: Sequence[TrialRecord], is_finished: bool) -> str:
    """Whether the search is complete, and how many trials have each status."""
    counts = Counter("still under way" if not record.is_over else record.status for record in records)
    states = ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "none has started"
    return f"The search {'is complete' if is_finished else 'is not complete'}. Of its trials, {states}."


def of_compute(records: Sequence[TrialRecord]) -> str:
    """The time used on workers, and an estimate of what early stopping saved."""
    used = sum(record.seconds for record in records)
    stopped = [record for record in records if record.status == "stopped early"]
    saved = sum(record.seconds * (record.steps / record.step - 1) for record in stopped)
    text = f"Trials used {format_duration(used)} on workers."
    if not saved:
        return text
    return f"{text} Early stopping saved an estimated {format_duration(saved)}, or {saved / (used + saved):.0%}."


def of_model(ensemble: Ensemble) -> str:
    """The ensemble's dev score beside the baseline, its corrected score, and how it compares with its best member."""
    first, *others = ensemble.tasks
    name, what = ("mean", "mean") if others else (first.name, first.metric_name)
    floor = with_means(ensemble.tasks, ensemble.description.baselines)[name]
    dev, expected = ensemble.dev[name], ensemble.corrected[name]
    return (
        f"The model's dev {what} is {dev.value:.3f}, against {floor:.3f} for ignoring the text. Corrected for choosing "
        f"on dev, it is {expected.value:.3f}, and likely between {expected.low:.3f} and {expected.high:.3f}. "
        f"{verdict(ensemble)}"
    )


def of_settings(effects: Sequence[Effect], scored: int) -> str:
    """Up to three settings that clearly mattered, each with its best value. `scored` is the number of trials."""
    clear = [effect for effect in effects[:3] if effect.importance >= _CLEAR_EFFECT]
    if not clear:
        return "No setting stands out from chance."
    named = "; ".join(f"{effect.setting}, best at {effect.best_value}" for effect in clear)
    caveat = f" With only {scored} scored trials, take that as a hint." if scored < _ENOUGH_TRIALS else ""
    return f"What mattered most: {named}.{caveat}"


def of_mistakes(analyses: Sequence[Analysis]) -> str:
    """A sentence per task, with its weakest class or its mean absolute error."""
    sentences = []
    for analysis in analyses:
        name, judged = analysis.task.name, [each for each in analysis.classes if each.accuracy is not None]
        if judged:
            weakest = min(judged, key=lambda each: each.accuracy or 0)
            sentences.append(f"On {name}, the weakest class is “{weakest.label}”, with {weakest.accuracy:.0%} right.")
        elif analysis.label_results:
            last = analysis.label_results[0]
            sentences.append(f"On {name}, the weakest label is “{last.label}”, with an F1 of {last.f1:.2f}.")
        else:
            sentences.append(f"On {name}, the mean error is {abs(analysis.labels - analysis.predicted).mean():.3g}.")
    return " ".join(sentences)
