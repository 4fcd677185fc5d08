"""What a person sees of a search in MLflow's UI: the address of its trials, and its description."""

import json
from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from mlflow import MlflowClient

from model.tasks import Task
from model.wording import as_markdown
from search.trials.record import BASELINES, TrialRecord
from search.utils.formatting import listed_scores

_NOTE, _SUMMARY, _ENSEMBLE, _REPORT = "mlflow.note.content", "search.summary", "search.ensemble", "search.report"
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
    client: MlflowClient, experiment_id: str, tasks: Sequence[Task], best: Sequence[TrialRecord] = ()
) -> None:
    """Describe the search, and save a view of its scores. `best` has its trials and baselines, best first."""
    names = ["mean", *(task.name for task in tasks[:_MOST_TASK_COLUMNS] if tasks[1:])]
    columns = [f"metrics.`best/{name}`" for name in names]
    view = {"orderByKey": _ORDER, "orderByAsc": False, "selectedColumns": columns, "columnOrder": columns}
    _describe(client, experiment_id, {_SUMMARY: _summary(tasks, best), _VIEW: json.dumps(view)})


def link_ensemble(client: MlflowClient, experiment_id: str, model_id: str) -> None:
    _describe(client, experiment_id, {_ENSEMBLE: model_id})


def link_report(client: MlflowClient, experiment_id: str, run_id: str) -> None:
    _describe(client, experiment_id, {_REPORT: run_id})


def _summary(tasks: Sequence[Task], best: Sequence[TrialRecord]) -> str:
    """The winner and the metric to sort by, in Markdown."""

    def scored(record: TrialRecord) -> str:
        name = f"the {record.label} baseline" if record.number in BASELINES else record.name
        return f"{name}, with {as_markdown(listed_scores(tasks, record.scores))} on dev"

    sentences = [f"The best is {scored(best[0])}."] if best else []
    trials = [record for record in best if record.number not in BASELINES]
    if trials and trials[0] is not best[0]:
        sentences.append(f"The best trial is {scored(trials[0])}.")
    metrics = as_markdown(", ".join(f"{task.metric_name} on {task.name}" for task in tasks))
    sentences.append(f"Sort by `best/mean`, which {'averages' if tasks[1:] else 'follows'} {metrics}.")
    return " ".join(sentences)[:_LONGEST_SUMMARY]


def _describe(client: MlflowClient, experiment_id: str, tags: dict[str, str]) -> None:
    """Set these tags, and write the experiment's description from its tags. One that a person edited stays."""
    before = client.get_experiment(experiment_id).tags
    after = before | tags
    if before.get(_NOTE) in (None, _note(experiment_id, before)):
        after[_NOTE] = _note(experiment_id, after)
    for key in (key for key in after if after[key] != before.get(key)):
        client.set_experiment_tag(experiment_id, key, after[key])


def _note(experiment_id: str, tags: Mapping[str, str]) -> str:
    home, view = f"#/experiments/{experiment_id}", urlencode(_TRAINING_VIEW)
    parts = [f"[Open the trials, best first]({runs_link(experiment_id, tags)})."]
    if _REPORT in tags:
        parts.append(f"[Open the report]({home}/runs/{tags[_REPORT]}/artifacts/{REPORT_FILE}?{view}).")
    if _ENSEMBLE in tags:
        parts.append(f"[Open the ensemble]({home}/models/{tags[_ENSEMBLE]}?{view}).")
    parts.append(tags.get(_SUMMARY, ""))
    if "search.artifacts" in tags:
        parts.append("After moving or copying its folder, run `python -m search.status` there.")
    return " ".join(parts)
