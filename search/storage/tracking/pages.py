"""What a person sees of a search in MLflow's UI: the address of its trials, and its description."""

import json
from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from mlflow import MlflowClient

from model.tasks.base import Task
from model.wording import as_markdown
from search.trials.candidates import Baseline
from search.trials.record import Trained, TrialRecord
from search.utils.formatting import listed_scores

_NOTE = "mlflow.note.content"
_SUMMARY = "search.summary"
_ENSEMBLE = "search.ensemble"
_REPORT = "search.report"
_VIEW_NAME = "trials"
_VIEW = f"mlflow.sharedViewState.{_VIEW_NAME}"
_ORDER = "metrics.`best/mean`"
_MOST_TASK_COLUMNS = 8
REPORT_FILE = "report.html"
_LONGEST_SUMMARY = 4000  # a tag holds 5,000 characters
LOCAL_UI = "http://127.0.0.1:5000"
_TRAINING_VIEW = {"workflowType": "machine_learning"}  # or the UI opens on its empty page of traces


def runs_link(experiment_id: str, tags: Mapping[str, str]) -> str:
    """The table of runs, best first, relative to the UI's own address. `tags` are the experiment's."""
    # Only a saved view can name columns. A search gains one when it is next run.
    view = {"viewStateShareKey": _VIEW_NAME} if _VIEW in tags else {"orderByKey": _ORDER, "orderByAsc": "false"}
    return f"#/experiments/{experiment_id}/runs?{urlencode(view | _TRAINING_VIEW)}"


def describe_search(
    client: MlflowClient,
    experiment_id: str,
    tasks: Sequence[Task],
    trial: TrialRecord | None = None,
    baseline: Baseline | None = None,
) -> None:
    """Describe the search, and save a view of its scores. `trial` and `baseline` are its best of each."""
    names = ["mean"]
    if len(tasks) > 1:
        names += [task.name for task in tasks[:_MOST_TASK_COLUMNS]]
    columns = [f"metrics.`best/{name}`" for name in names]
    view = {"orderByKey": _ORDER, "orderByAsc": False, "selectedColumns": columns, "columnOrder": columns}
    _describe(client, experiment_id, {_SUMMARY: _summary(tasks, trial, baseline), _VIEW: json.dumps(view)})


def link_ensemble(client: MlflowClient, experiment_id: str, model_id: str) -> None:
    _describe(client, experiment_id, {_ENSEMBLE: model_id})


def link_report(client: MlflowClient, experiment_id: str, run_id: str) -> None:
    _describe(client, experiment_id, {_REPORT: run_id})


def _summary(tasks: Sequence[Task], trial: TrialRecord | None, baseline: Baseline | None) -> str:
    """The winner and the metric to sort by, in Markdown."""

    def with_scores(trained: Trained) -> str:
        return f"with {as_markdown(listed_scores(tasks, trained.scores))} on dev"

    sentences = []
    baseline_wins = baseline and (trial is None or baseline.objective >= trial.objective)
    if baseline and baseline_wins:
        sentences.append(f"The best is the {baseline.label} baseline, {with_scores(baseline)}.")
    if trial:
        subject = "The best trial" if baseline_wins else "The best"
        sentences.append(f"{subject} is trial-{trial.number}, {with_scores(trial)}.")
    metrics = as_markdown(", ".join(f"{task.metric_name} on {task.name}" for task in tasks))
    sentences.append(f"Sort by `best/mean`, which {'averages' if len(tasks) > 1 else 'follows'} {metrics}.")
    return " ".join(sentences)[:_LONGEST_SUMMARY]


def _describe(client: MlflowClient, experiment_id: str, tags: dict[str, str]) -> None:
    """Set these tags, and write the experiment's description from its tags. One that a person edited stays."""
    before = client.get_experiment(experiment_id).tags
    after = before | tags
    if before.get(_NOTE) in (None, _note(experiment_id, before)):
        after[_NOTE] = _note(experiment_id, after)
    for key, value in after.items():
        if value != before.get(key):
            client.set_experiment_tag(experiment_id, key, value)


def _note(experiment_id: str, tags: Mapping[str, str]) -> str:
    home = f"#/experiments/{experiment_id}"
    view = urlencode(_TRAINING_VIEW)
    parts = [f"[Open the trials, best first]({runs_link(experiment_id, tags)})."]
    if _REPORT in tags:
        parts.append(f"[Open the report]({home}/runs/{tags[_REPORT]}/artifacts/{REPORT_FILE}?{view}).")
    if _ENSEMBLE in tags:
        parts.append(f"[Open the ensemble]({home}/models/{tags[_ENSEMBLE]}?{view}).")
    parts.append(tags.get(_SUMMARY, ""))
    if "search.artifacts" in tags:
        parts.append("After moving or copying its folder, run `python -m search.status` there.")
    return " ".join(parts)
