"""Finds or creates a search in a tracking store."""

import os
import re
import tempfile
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from model.errors import InputError, suggest
from model.files import check_version
from search.cli import SearchError
from search.description import Description
from search.sqlite import sqlite_uri
from search.tracking import database
from search.tracking.results import SearchResults
from search.tracking.runs import TrackedSearch, local_folder

FORMAT = 1
DEFAULT_DATABASE = Path("mlflow.db")


class Unreachable(SearchError):
    pass


class Tracking:
    def __init__(self, uri: str | None, create: bool) -> None:
        given = uri or os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = given or sqlite_uri(DEFAULT_DATABASE)
        self.shown = re.sub(r"//[^/@]*@", "//", given) if given else f"./{DEFAULT_DATABASE}"
        """The address without its password."""
        self.is_server = urlsplit(self.uri).scheme in ("http", "https", "databricks") or self.uri == "databricks"
        if not self.is_server and urlsplit(self.uri).scheme in ("", "file"):
            raise InputError(f"--tracking-uri {self.shown}: give a server, as http://HOST:5000, or sqlite:///FILE.db.")
        self._database = database.file_of(self.uri)
        if self._database and not self._database.exists():
            if not create:
                raise InputError(
                    f"There is no search here: {self.shown} does not exist. "
                    "Run this in the folder where the search ran, or give --tracking-uri."
                )
            database.create(self._database)
        try:
            if self.is_server:
                mlflow.set_tracking_uri(self.uri)  # its artifacts' addresses are resolved against this
            self._client = MlflowClient(self.uri)
        except Exception as error:  # each database driver has its own errors
            raise InputError(f"{self.shown} can't be opened as an MLflow store: {_brief(error)}") from error

    def find_search(self, name: str | None) -> SearchResults:
        """The search called `name`, or else the one that ran last."""
        searches = {experiment.name: experiment for experiment in self._experiments()}
        if not searches:
            raise InputError(f"{self.shown} holds no search. Run `python -m search.run` first.")
        if name is None:
            name = max(searches, key=lambda each: float(searches[each].tags["search.last_run"]))
        if name not in searches:
            raise InputError(f"{self.shown} holds no search called {name!r}. {suggest(name, searches)}")
        return SearchResults(self._client, self._checked(searches[name]))

    def check_name(self, name: str, search_id: str | None, must_exist: bool, storage: str | None) -> Experiment | None:
        """The search's experiment, if it has one. Refuses a name that means something else in this store."""
        try:
            experiment = self._client.get_experiment_by_name(name)
        except MlflowException as error:
            raise Unreachable(f"MLflow at {self.shown} does not answer: {_brief(error)}") from error
        if experiment is None:
            if must_exist:
                raise InputError(
                    f"The search {name!r} has run before, but {self.shown} has no record of it. "
                    "Give the --tracking-uri that it ran with, or start a new search with --name."
                )
            return None
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"The experiment {name!r} was deleted in {self.shown}, which still reserves its name. "
                "Restore it with `mlflow experiments restore`, or give another --name."
            )
        if search_id is None or experiment.tags.get("search.id") != search_id:
            raise InputError(
                f"{self.shown} already has an experiment called {name!r} that this folder did not start. "
                "Give another --name, or resume that search from the folder that holds its runs/."
            )
        experiment = self._checked(experiment)
        if storage and _location(storage, search_id) != experiment.artifact_location:
            raise InputError(
                f"--storage {storage}: the search {name!r} keeps its weights in {experiment.artifact_location}. "
                "Leave --storage out to resume it."
            )
        return experiment

    def open_search(
        self, name: str, search_id: str, local_artifacts: Path, storage: str | None, about: Description
    ) -> TrackedSearch:
        """Create the search's experiment and parent run where they are missing, and mark it as running."""
        experiment = self.check_name(name, search_id, must_exist=False, storage=storage)
        if experiment is None:
            tags = {"search.id": search_id, "search.format": str(FORMAT), "search.last_run": str(time.time())}
            tags["mlflow.experimentKind"] = "custom_model_development"  # the UI then opens on its table of runs
            location = _location(storage, search_id) if storage else None
            if not storage and not self.is_server:
                location = local_artifacts.resolve().as_uri()
            if self._database and location and (folder := local_folder(location)):
                tags["search.artifacts"] = os.path.relpath(folder, self._database.resolve().parent)
            experiment = self._client.get_experiment(self._client.create_experiment(name, location, tags))
        self._client.set_experiment_tag(experiment.experiment_id, "search.last_run", str(time.time()))
        search = TrackedSearch(self._client, experiment)
        search.begin(about)
        return search

    def _experiments(self) -> list[Experiment]:
        try:
            return list(self._client.search_experiments(filter_string="tags.`search.id` != ''", max_results=10_000))
        except MlflowException as error:
            raise Unreachable(f"MLflow at {self.shown} does not answer: {_brief(error)}") from error

    def _checked(self, experiment: Experiment) -> Experiment:
        check_version(
            int(experiment.tags["search.format"]), FORMAT, "search record", f"{experiment.name!r} in {self.shown}"
        )
        if self._database and (relative := experiment.tags.get("search.artifacts")):
            folder = (self._database.resolve().parent / relative).resolve()
            if folder.is_dir() and folder.as_uri() != experiment.artifact_location:
                database.move_artifacts(self._database, experiment, folder.as_uri())
                return self._client.get_experiment(experiment.experiment_id)
        return experiment


def check_storage(storage: str) -> None:
    """An experiment's place for artifacts can never change, so it is tried before it is set."""
    probe = f"probe-{uuid.uuid4().hex}"
    try:
        artifacts = get_artifact_repository(_location(storage, "").rstrip("/"))
        with tempfile.NamedTemporaryFile() as file:
            artifacts.log_artifact(file.name, probe)
        artifacts.delete_artifacts(probe)
    except Exception as error:  # each artifact store has its own errors
        raise InputError(f"--storage {storage} can't be written to: {_brief(error)}") from error


def _location(storage: str, search_id: str) -> str:
    root = storage.rstrip("/") if "://" in storage else Path(storage).expanduser().resolve().as_uri()
    return f"{root}/{search_id}"


def _brief(error: Exception) -> str:
    return re.sub(r"//[^/@ ]*@", "//", " ".join(str(error).split()))[:200]
