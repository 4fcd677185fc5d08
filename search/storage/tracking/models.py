"""Logs a packaged ensemble as an MLflow model, and registers it."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException

from model.errors import InputError
from model.utils.model_files import member_id
from search.storage.tracking.address import brief
from search.storage.tracking.runs import replacing_metrics
from search.utils.errors import SearchError

NO_COPY = "MLflow could not take a copy"


@contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Raise any error in the block as a `SearchError` that starts with `failure`. Our own errors pass unchanged."""
    try:
        yield
    except (SearchError, InputError):
        raise
    except Exception as error:  # each artifact store has its own errors
        raise SearchError(f"{failure}: {brief(error, 400)}") from error


def check_registry_name(name: str) -> None:
    """Raise `InputError` unless `name` can name a registered model."""
    if not re.fullmatch(r"\w[\w\-.]{0,99}", name):
        raise InputError(f"--register {name!r}: a name has up to 100 letters, digits, _, - and dots.")


def log_model(
    client: MlflowClient, parent: Run, package: Path, summary: Mapping[str, Any], register_as: str | None
) -> tuple[str, str]:
    """Log `package` as a model of the parent run, with the scores in `summary`, and register it if asked.

    Returns its id and its `models:/` address.
    """
    run_id = parent.info.run_id
    with explaining(NO_COPY), keeping_default_store():
        mlflow.set_tracking_uri(client.tracking_uri)  # the registry looks a model up there, whichever client asks
        logged = client.create_logged_model(parent.info.experiment_id, "ensemble", run_id, params=_params(summary))
        client.log_model_artifacts(logged.model_id, str(package))
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
        # Under `ensemble/`, since they are also the parent run's, which must not sort among the trials.
        client.log_batch(run_id, replacing_metrics(parent, "ensemble/", _scores(summary), time.time(), logged.model_id))
        if register_as is None:
            return logged.model_id, str(logged.model_uri)
        try:
            client.create_registered_model(register_as)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = client.create_model_version(register_as, logged.model_uri, run_id, model_id=logged.model_id)
        return logged.model_id, f"models:/{register_as}/{version.version}"


def _params(summary: Mapping[str, Any]) -> dict[str, str]:
    trials = ", ".join(map(member_id, summary["members"]))
    keys = ("method", "top", "per_task", "max_latency", "max_size", "refitted")
    return {"trials": trials} | {key: str(summary[key]) for key in keys if summary.get(key)}


def _scores(summary: Mapping[str, Any]) -> dict[str, float]:
    scores = {key: summary[key] for key in ("latency_ms", "size_mb") if key in summary}
    for kind in ("dev", "corrected", "test"):
        scores |= {f"{kind}/{name}": score for name, score in summary.get(kind, {}).items()}
    return scores


@contextmanager
def keeping_default_store() -> Iterator[None]:
    """Restore MLflow's global tracking URI after the block, so that the calling program's own logging is unaffected."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    try:
        yield
    finally:
        if before != (mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None):
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]
