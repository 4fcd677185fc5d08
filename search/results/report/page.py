"""Gathers a search's results into the report's template."""

import math
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from model.config import TrialConfig, values_in_effect
from model.ensemble.choice import Rule
from model.ensemble.estimates import Progress, silent
from model.utils.yaml_file import dump_yaml
from search.results import wording
from search.results.chosen import Ensemble
from search.results.labels import LabelCheck
from search.results.mistakes import analyse
from search.results.report import charts, summary
from search.results.report.effects import at_equal_length, effects, varied_settings
from search.results.report.labels import label_sections
from search.results.report.reasons import highlighted_mistakes
from search.results.selection import search_gains, select
from search.storage.description import Description
from search.storage.tracking import SearchResults
from search.trials import finalists
from search.trials.candidates import Baseline
from search.trials.range_ends import range_advice
from search.trials.record import TrialRecord, ranked
from search.trials.usage import usage_of
from search.utils.formatting import score_headers, shown_scores, shown_setting

_CURVES = 5


def render(search: SearchResults, progress: Progress = silent, labels: LabelCheck | None = None) -> str:
    """The whole report, as one self-contained HTML page. Only with `labels` does it show any training row."""
    records = search.records()
    about = search.description
    built = _built(search)
    ensemble = _ensemble(search, built, progress)
    with charts.styled():
        model = _model_sections(search, ensemble, built, records) if ensemble else None
        trials = _trial_sections(records, search.baselines(), about) if ranked(records) else None
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"shown": shown_setting, "shown_scores": shown_scores}
    return templates.get_template("page.html").render(
        name=search.name,
        state=summary.of_trials(records, search.is_finished),
        left_out=search.left_out,
        sampling=[*wording.mean_covers(about.tasks), *summary.of_sampling(records, about)],
        upset=wording.baseline_beats(ensemble) if ensemble else None,
        gains=wording.gain_sentences(search_gains(search), about),
        headers=score_headers(about.tasks),
        model=model,
        trials=trials,
        labels=label_sections(labels, ensemble) if labels and ensemble else [],
        records=ranked(records) + [record for record in records if not record.best],
        baselines=search.baselines(),
        settings=list(varied_settings(records).columns),
    )


def _built(search: SearchResults) -> dict[str, Any] | None:
    """The summary of the ensemble that was built last, unless one of its members has since been lost or improved."""
    last = search.last_ensemble()
    candidates = [*search.task_bests(), *search.best_checkpoints(), *search.baselines()]
    now = {candidate.id: candidate.objective for candidate in candidates}
    members = last["members"] if last else []
    is_current = all(now.get(member.get("checkpoint", member["trial"])) == member["dev"]["mean"] for member in members)
    return last if is_current else None


def _ensemble(search: SearchResults, built: dict[str, Any] | None, progress: Progress) -> Ensemble | None:
    """The model to report on: the one that was built, or else the best trial. None if no trial has weights."""
    if built:
        rule = Rule(built["method"], built["top"], built["per_task"])
        members = built.get("checkpoints_by_task", built["trials_by_task"])
        return select(search, rule, progress, members).with_scores_of(built)
    has_weights = any(checkpoint.has_weights for checkpoint in search.best_checkpoints())
    return select(search, Rule(top=1), progress) if has_weights else None


def _model_sections(
    search: SearchResults, ensemble: Ensemble, built: dict[str, Any] | None, records: list[TrialRecord]
) -> dict[str, Any]:
    """The template's values for the model: where it is, its scores, and its mistakes on each task."""
    analyses = []
    for stored in ensemble.by_task:
        combined = ensemble.dev_predictions(stored)
        analyses.append(analyse(stored, combined, ensemble.description.rows["dev"][stored.task.name]))
    build = ["python", "-m", "search.ensemble", "--name", ensemble.search, "--top", "1"]
    newer = None
    if built and (best := ranked(records)) and (best[0].ended or 0) > built.get("time", math.inf):
        newer = f"The best trial, {best[0].number}, came after it. To include it, run search.ensemble again."
    notes = wording.model_facts(ensemble)
    if built and len(ensemble.members) > 1:
        notes.insert(0, wording.verdict(ensemble))
    return {
        "opening": summary.of_model(ensemble, built),
        "command": wording.usage(ensemble.tasks[0], built.get("folder", "MODEL_DIR")) if built else shlex.join(build),
        "newer": newer,
        "expectation": wording.expectation(ensemble),
        "mistakes": summary.of_mistakes(analyses),
        "scores": [
            wording.score_rows(ensemble, is_built=bool(built)),
            *(wording.shot_rows(ensemble, task) for task in ensemble.by_shots),
        ],
        "notes": notes,
        "highlighted": highlighted_mistakes(search, ensemble, analyses),
        "analyses": [
            (analysis, [] if analysis.task.classes else charts.predicted_against_true(analysis))
            for analysis in analyses
        ],
    }


def _trial_sections(records: list[TrialRecord], baselines: list[Baseline], about: Description) -> dict[str, Any]:
    """The template's values for the trials: charts, the effects of settings, and a space that reruns the winner."""
    scored = ranked(records)
    standings = finalists.standings(records)
    tasks = about.tasks
    compared = at_equal_length(finalists.searched(scored) or scored)
    found = effects(compared, list(score_headers(tasks)))
    winner = standings[0].source if standings else scored[0]
    models = sorted([*baselines, *scored], key=lambda model: -model.objective)
    overview: list[charts.Chart | None] = [charts.progress(records, tasks)]
    if "latency" not in about.objectives.names:  # or the front's own chart shows it
        overview.append(charts.score_against_speed(models, tasks))
    if found:
        overview.append(charts.importance(found))
    return {
        "opening": summary.of_settings(found, compared),
        "compute": usage_of(records),
        "range_advice": range_advice(about.ranges, records),
        "front": _front_section(scored, about),
        "best": scored[0],
        "effects": found,
        "compared": compared,
        "finalists": standings,
        "overview": [chart for chart in overview if chart],
        "trade_offs": list(charts.trade_offs(scored, tasks)),
        "curves": [*charts.learning_curves(scored[:_CURVES], tasks), charts.learning_rates(scored[:_CURVES])],
        "winner": winner,
        "space": _rerun_space(winner, about),
        "command": _rerun_command(about),
    }


def _front_section(scored: list[TrialRecord], about: Description) -> dict[str, Any] | None:
    """The template's values for the Pareto front, if the search has several objectives."""
    objectives = about.objectives
    if not (front := objectives.front(scored)):
        return None
    compared = [record for record in finalists.searched(scored) if objectives.values(record)]
    return {
        "heading": wording.front_heading(objectives),
        "table": wording.front_rows(front, about.tasks),
        "charts": list(charts.fronts(compared, front, objectives.names, about.tasks, about.serve_on)),
    }


def _rerun_space(record: TrialRecord, about: Description) -> str:
    """The YAML of a one-trial space with this trial's values. Save it where the search ran, for its paths to hold."""
    trial: dict[str, Any] = {}
    for key, value in values_in_effect(TrialConfig.stored(record.config), about.tasks).items():
        task, _, name = key.rpartition(".")
        block = trial.setdefault("task", {}).setdefault(task, {}) if task else trial
        block[name] = value
    if (about.space.get("search") or {}).get("time"):  # which may have shortened it
        trial = {key: value for key, value in trial.items() if key != "epochs"} | {"steps": record.steps // record.runs}
    if (folder := Path(str(about.paths["encoders"]), trial["encoder"])).is_dir():
        trial["encoder"] = str(folder)
    search: dict[str, Any] = {"trials": 1} | ({"max_dev_rows": about.max_dev_rows} if about.max_dev_rows else {})
    if about.folds:
        search["folds"] = about.folds
    if "score" not in about.objectives.names:  # they choose its checkpoint
        search["objectives"] = about.objectives.names
    imports = {"imports": about.space["imports"]} if about.space.get("imports") else {}
    return dump_yaml(imports | {"tasks": about.paths["tasks"], "search": search, "trial": trial})


def _rerun_command(about: Description) -> str:
    """The command that runs the space from `_rerun_space`, once that is saved as `again.yaml`."""
    data_dir = about.paths["data_dir"]
    return shlex.join(["python", "-m", "search.run", "again.yaml", *(["--data-dir", data_dir] if data_dir else [])])
