"""Gathers a search's results into the report's template."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from model.ensemble.choice import Rule
from model.ensemble.estimates import Progress, silent
from search.results.gains import search_gains
from search.results.report import charts, rerun, summary
from search.results.report.effects import effects, varied_settings
from search.results.report.mistakes import analyse
from search.results.selection import Ensemble, select
from search.results.wording import baseline_beats, correction_note, gain_sentences, make_up, score_rows, shot_rows
from search.space.file import named_rule
from search.storage.description import Description
from search.storage.tracking import SearchResults
from search.trials import finalists
from search.trials.record import TrialRecord, ranked
from search.utils.formatting import shown_scores, shown_setting

_CURVES = 5
_APPROXIMATE = (
    "The ensemble's dev score is approximated from each member's likeliest classes. "
    "Run `python -m search.ensemble`, and then this report again, for the exact one."
)


def render(search: SearchResults, progress: Progress = silent) -> str:
    """The whole report, as one self-contained HTML page."""
    records, about, ensemble = search.records(), search.description, _ensemble(search, progress)
    names = [*(task.name for task in about.tasks), "mean"]
    with charts.styled():
        model = _model_sections(ensemble) if ensemble else None
        trials = _trial_sections(records, about, names) if ranked(records) else None
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"shown": shown_setting, "shown_scores": shown_scores}
    return templates.get_template("page.html").render(
        name=search.name,
        state=summary.of_trials(records, search.is_finished),
        left_out=[note for _, note in sorted(search.left_out.items())],
        upset=baseline_beats(ensemble) if ensemble else None,
        gains=gain_sentences(search_gains(search), about.fewest_dev_rows),
        names=names,
        model=model,
        trials=trials,
        records=ranked(records) + [record for record in records if not record.best],
        baselines=search.baselines,
        settings=list(varied_settings(records).columns),
    )


def _ensemble(search: SearchResults, progress: Progress) -> Ensemble | None:
    """Choose the ensemble to report on, by the rule of the last one logged, or else the space's, or else the default.

    Returns None if no trial has weights.
    """
    kept = [trial for trial in search.scored_trials() if trial.has_weights]
    if not kept:
        return None
    last = search.last_ensemble()
    partial = not all(trial.trains(task.name) for trial in kept for task in search.description.tasks)
    usual = named_rule(search.description.space) or Rule(per_task=partial)
    rule = Rule(last["method"], last["top"], last["per_task"]) if last else usual
    ensemble = select(search, rule, progress)
    return ensemble.with_scores_of(last) if last else ensemble


def _model_sections(ensemble: Ensemble) -> dict[str, Any]:
    """The template's values for the ensemble: its scores, and its mistakes on each task."""
    analyses = []
    for predictions in ensemble.by_task:
        combined = predictions.combined(ensemble.task_members[predictions.task.name], ensemble.rule.combination)
        analyses.append(analyse(predictions, combined, ensemble.description.rows["dev"][predictions.task.name]))
    return {
        "opening": [summary.of_model(ensemble), summary.of_mistakes(analyses)],
        "scores": [score_rows(ensemble), *(shot_rows(ensemble, task) for task in ensemble.by_shots)],
        "notes": [make_up(ensemble), correction_note(ensemble), *([] if ensemble.is_exact else [_APPROXIMATE])],
        "analyses": [(each, None if each.task.classes else charts.predicted_against_true(each)) for each in analyses],
    }


def _trial_sections(records: list[TrialRecord], about: Description, names: list[str]) -> dict[str, Any]:
    """The template's values for the trials: charts, the effects of settings, and a space that reruns the winner."""
    scored, standings = ranked(records), finalists.standings(records)
    proposed = finalists.searched(scored) or scored
    found, winner = effects(proposed, names), standings[0].source if standings else scored[0]
    return {
        "opening": summary.of_settings(found, len(proposed)),
        "compute": summary.of_compute(records),
        "best": scored[0],
        "effects": found,
        "finalists": standings,
        "progress": charts.progress(records),
        "importance": charts.importance(found) if found else None,
        "trade_offs": charts.trade_offs(scored, about.tasks) if len(about.tasks) > 1 else None,
        "curves": charts.learning_curves(scored[:_CURVES], about.tasks),
        "rates": charts.learning_rates(scored[:_CURVES]),
        "winner": winner,
        "space": rerun.as_space(winner, about),
        "command": rerun.command(about),
    }
