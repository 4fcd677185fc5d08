"""What a person sees of a search in MLflow's UI: the address of its trials, and its description."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from mlflow import MlflowClient

from model.tasks import Task
from model.utils.markdown import as_markdown
from search.trials.record import TrialRecord
from search.utils.formatting import listed_scores

_NOTE, _SUMMARY, _ENSEMBLE = "mlflow.note.content", "search.summary", "search.ensemble"
_LONGEST_SUMMARY = 4000  # a tag holds 5,000 characters
LOCAL_UI = "http://127.0.0.1:5000"
_TRAINING_VIEW = {"workflowType": "machine_learning"}  # or the UI opens on its empty page of traces


def runs_link(experiment_id: str) -> str:
    """The table of runs, best first, relative to the UI's own address."""
    order = {"orderByKey": "metrics.`best/mean`", "orderByAsc": "false"}
    return f"#/experiments/{experiment_id}/runs?{urlencode(order | _TRAINING_VIEW)}"


def search_summary(tasks: Sequence[Task], winner: TrialRecord | None) -> str:
    """The winner and the metric to sort by, in Markdown."""
    metrics = as_markdown(", ".join(f"{task.metric_name} on {task.name}" for task in tasks))
    order = f"Sort by `best/mean`, which {'averages' if tasks[1:] else 'follows'} {metrics}."
    best = winner and f"The best is {winner.name}, with {as_markdown(listed_scores(tasks, winner.scores))} on dev. "
    return f"{best or ''}{order}"[:_LONGEST_SUMMARY]


def describe_experiment(
    client: MlflowClient, experiment_id: str, summary: str | None = None, model_id: str | None = None
) -> None:
    """Give the experiment's description a new summary, or a link to a new ensemble. One that a person edited stays."""
    before = client.get_experiment(experiment_id).tags
    after = before | {key: value for key, value in ((_SUMMARY, summary), (_ENSEMBLE, model_id)) if value}
    if before.get(_NOTE) in (None, _note(experiment_id, before)):
        after[_NOTE] = _note(experiment_id, after)
    for key in (key for key in after if after[key] != before.get(key)):
        client.set_experiment_tag(experiment_id, key, after[key])


def _note(experiment_id: str, tags: Mapping[str, str]) -> str:
    page = f"#/experiments/{experiment_id}/models/{tags.get(_ENSEMBLE)}?{urlencode(_TRAINING_VIEW)}"
    links = [f"[Open the trials, best first]({runs_link(experiment_id)})."]
    links += [f"[Open the ensemble]({page})."] * (_ENSEMBLE in tags)
    moved = ["After moving or copying its folder, run `python -m search.status` there."] * ("search.artifacts" in tags)
    return " ".join([*links, tags.get(_SUMMARY, ""), *moved])
