"""Opens a tracking store, and finds or creates a search in it."""

import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, RunInfo, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlLoggedModel, SqlRun
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request_safe
from mlflow.utils.uri import is_local_uri
from sqlalchemy.engine import make_url

from model.errors import InputError, suggest
from model.utils.files import atomic, check_version
from search.storage.description import WITH_TEXTS, Description
from search.storage.tracking.address import brief, check_address, is_server, without_password
from search.storage.tracking.artifacts import Moved
from search.storage.tracking.models import explaining, keeping_default_store
from search.storage.tracking.pages import LOCAL_UI, runs_link
from search.storage.tracking.results import SearchResults
from search.storage.tracking.runs import TrackedSearch, find_runs, local_folder
from search.utils.errors import SearchError
from search.utils.process_state import library_settings, quiet_loggers
from search.utils.sqlite import sqlite_uri

FORMAT = 1
DEFAULT_DATABASE = Path("mlflow.db")

_ACCESS_ADVICE = (
    "A server takes credentials from MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, "
    "and answers only to the host names in its --allowed-hosts."
)
_WRITING_ADVICE = "Use an account that may create experiments and runs there, or give another --tracking-uri."
_ARTIFACT_ADVICE = "Give this machine that access, or give --storage a folder or s3:// address that it can write to."
_SERVER_ADVICE = "A server started with --artifacts-destination, not --default-artifact-root, stores the files itself."
_SHARING_ADVICE = f"Mount that folder on both machines, or give --storage an s3:// address. {_SERVER_ADVICE}"
_LIST_ARTIFACTS = "/api/2.0/mlflow/artifacts/list"


class Unreachable(SearchError):
    """The tracking store does not answer, or denies access."""


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Set MLflow's environment variables and silence its loggers for the block. Use `Tracking` inside this.

    Otherwise MLflow would log a traceback for each error that it also raises.
    """
    with library_settings(), quiet_loggers("mlflow", "alembic"), keeping_default_store():
        yield


class Tracking:
    """A connection to an MLflow tracking store, in which each search is one experiment.

    Args:
        uri: The store's address. None means `$MLFLOW_TRACKING_URI`, or else `./mlflow.db`.
        create: Whether to create a SQLite file that does not exist. If not, a missing file is an `InputError`.
    """

    def __init__(self, uri: str | None, create: bool) -> None:
        given = check_address(uri)
        self.uri = given or sqlite_uri(DEFAULT_DATABASE)
        self.shown = without_password(given) if given else f"./{DEFAULT_DATABASE}"
        """The address for messages, without its password."""
        self.is_server = is_server(self.uri)
        self._database = file_of(self.uri)
        if self._database and not self._database.exists():
            if not create:
                raise InputError(
                    f"There is no search here: {self.shown} does not exist. "
                    f"Run this in the folder where the search ran, or give --tracking-uri. {_rebuilding('NAME')}"
                )
            create_database(self._database)
        try:
            if self.is_server:
                mlflow.set_tracking_uri(self.uri)  # its artifacts' addresses are resolved against this
            self._client = MlflowClient(self.uri)
        except Exception as error:  # each database driver has its own errors
            raise InputError(f"{self.shown} can't be opened as an MLflow store: {brief(error)}") from error

    def find_name(self, name: str | None) -> str:
        """Check that the store has a search called `name`, and return that. For None, name the one that ran last."""
        return str(self._find_experiment(name).name)

    def find_search(self, name: str | None) -> SearchResults:
        """The results of the search `name`, or of the one that ran last."""
        experiment = self._checked(self._find_experiment(name))
        place = self._moved_to(experiment)  # set only if the database is read-only, so its paths are stale
        if (folder := local_folder(place or experiment.artifact_location)) and not folder.is_dir():
            raise InputError(
                f"The search {experiment.name!r} kept its predictions and weights in {folder}, which is gone. "
                "Put that folder back, or run the search again under another --name. "
                "`mlflow ui` still shows its settings and scores."
            )
        return SearchResults(self._client, experiment, Moved(experiment.artifact_location, place) if place else None)

    def runs_page(self, name: str) -> str:
        """The address of the search's table of trials: on the server, or else where `mlflow ui` listens by default."""
        ui = self.shown.rstrip("/") if self.is_server else LOCAL_UI
        experiment = self._find_experiment(name)
        return f"{ui}/{runs_link(experiment.experiment_id, experiment.tags)}"

    def follow_moves(self) -> None:
        """Bring every search's artifact paths up to date, in a database that was moved or copied with them."""
        if self._database:
            for experiment in self._experiments():
                self._followed(experiment)

    def delete_search(self, name: str, search_id: str, folder: Path) -> str | None:
        """Delete the experiment of the search in `folder`, and free its name.

        Returns where its artifacts remain, if that is outside `folder`: a copy of the search may share them. Raises
        `InputError`, and deletes nothing, if the store lacks the search or its registry serves one of its models.
        """
        with explaining(f"MLflow at {self.shown} could not delete the search {name!r}"):
            found = self._client.get_experiment_by_name(name)
            if found is None or found.tags.get("search.id") != search_id:
                raise InputError(
                    f"{self.shown} has no record of the search in {folder}, so its registered models can't be checked. "
                    "Give the --tracking-uri that it ran with. If it is a copy, or that store is gone, remove the "
                    "folder yourself."
                )
            experiment = self._checked(found)
            parent, _, _ = find_runs(self._client, experiment)
            if parent and (versions := self._client.search_model_versions(f"run_id = '{parent.info.run_id}'")):
                raise InputError(
                    f"Version {versions[0].version} of the registered model {versions[0].name!r} is among the "
                    f"files of {name!r}. Delete that version in MLflow first, or keep the search."
                )
            if experiment.lifecycle_stage != "active":  # a deleted one can't be renamed
                self._client.restore_experiment(experiment.experiment_id)
            self._set_aside(experiment, "deleted")
        place = local_folder(experiment.artifact_location)
        is_inside = place and place.is_relative_to(folder.resolve())
        return None if is_inside else without_password(experiment.artifact_location)

    def _find_experiment(self, name: str | None) -> Experiment:
        searches = {experiment.name: experiment for experiment in self._experiments()}
        if not searches:
            raise InputError(f"{self.shown} holds no search. Run `python -m search.run` first. {_rebuilding('NAME')}")
        if name is None:
            return max(searches.values(), key=lambda experiment: float(experiment.tags["search.last_run"]))
        if name not in searches:
            raise InputError(f"{self.shown} holds no search called {name!r}. {suggest(name, searches)}")
        return searches[name]

    def tracked(self, experiment: Experiment) -> TrackedSearch:
        """List the experiment's runs, without changing them. Raises `Unreachable` if the store fails."""
        try:
            return TrackedSearch(self._client, experiment)
        except MlflowException as error:
            raise self._unreachable(error) from error

    def check_name(self, name: str, search_id: str | None, must_exist: bool, storage: str | None) -> Experiment | None:
        """The search's experiment, or None if it has none yet.

        Raises `InputError` if the experiment was deleted, has another `search_id`, keeps its weights elsewhere than
        `storage`, or is missing though it `must_exist`.
        """
        try:
            experiment = self._client.get_experiment_by_name(name)
        except MlflowException as error:
            raise self._unreachable(error) from error
        if experiment is None:
            if must_exist:
                raise InputError(
                    f"The search {name!r} has run before, but {self.shown} has no record of it. "
                    f"Give the --tracking-uri that it ran with, or start a new search with --name. {_rebuilding(name)}"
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
                "Resume that search from the folder that holds its runs/, or give another --name. If that folder is "
                "gone, the search can't go on, but MLflow still has its settings and scores. To use the name again: "
                f"`mlflow experiments rename --experiment-id {experiment.experiment_id} --new-name OLD`."
            )
        experiment = self._checked(experiment)
        if storage and _location(storage, search_id) != experiment.artifact_location:
            raise InputError(
                f"--storage {without_password(storage)}: the search {name!r} keeps its weights in "
                f"{without_password(experiment.artifact_location)}. Leave --storage out to resume it."
            )
        return experiment

    def check_writable(self, name: str, search_id: str, local_artifacts: Path, storage: str | None) -> None:
        """Make each kind of write that a search makes, and raise `InputError` if the store refuses one.

        On success, the experiment and its parent run are left for `open_search`. After a refusal, an experiment with no
        trials is set aside, so that its name is free again.
        """
        experiment = None
        search = None
        step = f"create the experiment {name!r}"
        advice = _WRITING_ADVICE
        try:
            experiment = self._find_or_create(name, search_id, local_artifacts, storage)
            step = "record a run"
            search = TrackedSearch(self._client, experiment)
            self._stamp(experiment)
            parent = search.start_parent().info
            self._client.log_batch(parent.run_id, tags=[RunTag("search.parent", "true")])
            step = f"write, list and delete files in {without_password(experiment.artifact_location)}"
            advice = f"{_ARTIFACT_ADVICE} {_SERVER_ADVICE}" if self.is_server else _ARTIFACT_ADVICE
            _try_artifacts(parent.artifact_uri)
            if self.is_server and not storage and is_local_uri(parent.artifact_uri, is_tracking_or_registry_uri=False):
                step = f"see this machine's files in {experiment.artifact_location}"
                advice = _SHARING_ADVICE
                self._check_shared(parent)
        except InputError:
            raise
        except Exception as error:  # each database and artifact store has its own errors
            if experiment and search and not search.has_trials:
                # An experiment's artifact location can never change, so the next try must make a new one.
                with suppress(MlflowException):  # one that can't be renamed is found again by the next start
                    self._set_aside(experiment, "refused")
            raise InputError(
                f"MLflow at {self.shown} won't take this search's records. "
                f"It could not {step}: {brief(error)}\n{advice}"
            ) from error

    def _check_shared(self, run: RunInfo) -> None:
        """Raise an error unless the server can read what this machine writes to the run's folder of artifacts."""
        with _probe(run.artifact_uri) as probe:
            # MlflowClient would list this machine's folder.
            query = {"run_id": run.run_id, "path": probe}
            listing = http_request_safe(get_default_host_creds(self.uri), _LIST_ARTIFACTS, "GET", params=query)
        if not listing.json().get("files"):
            raise SearchError("the two do not share that folder, so the weights would never reach the server.")

    def open_search(
        self, name: str, search_id: str, local_artifacts: Path, storage: str | None, about: Description
    ) -> TrackedSearch:
        """Create the search's experiment and parent run where they are missing, and mark it as running.

        A new experiment keeps its artifacts in `storage` if that is given. Otherwise a server chooses the place, and a
        database uses `local_artifacts`. The rows' texts stay there, unless the store is local or `about` asks.
        """
        experiment = self._find_or_create(name, search_id, local_artifacts, storage)
        self._stamp(experiment)
        search = TrackedSearch(self._client, experiment)
        is_remote = self.is_server or not local_folder(experiment.artifact_location)
        search.begin(about, local_artifacts / WITH_TEXTS if is_remote and not about.upload_texts else None)
        return search

    def _find_or_create(self, name: str, search_id: str, local_artifacts: Path, storage: str | None) -> Experiment:
        if experiment := self.check_name(name, search_id, must_exist=False, storage=storage):
            return experiment
        tags = {"search.id": search_id, "search.format": str(FORMAT), "search.last_run": str(time.time())}
        tags["mlflow.experimentKind"] = "custom_model_development"  # the UI then opens on its table of runs
        location = _location(storage, search_id) if storage else None
        if not storage and not self.is_server:
            location = local_artifacts.resolve().as_uri()
        if self._database and location and (folder := local_folder(location)):
            tags["search.artifacts"] = os.path.relpath(folder, self._database.resolve().parent)
        return self._client.get_experiment(self._client.create_experiment(name, location, tags))

    def _stamp(self, experiment: Experiment) -> None:
        """Mark this search as the one that ran last."""
        self._client.set_experiment_tag(experiment.experiment_id, "search.last_run", str(time.time()))

    def _set_aside(self, experiment: Experiment, reason: str) -> None:
        """Rename and delete an experiment. A deleted one would still reserve its name."""
        aside = f"{experiment.name} ({reason}, {uuid.uuid4().hex[:8]})"
        self._client.rename_experiment(experiment.experiment_id, aside)
        self._client.delete_experiment(experiment.experiment_id)

    def _unreachable(self, error: MlflowException) -> Unreachable:
        if error.get_http_status_code() in (401, 403):
            return Unreachable(f"MLflow at {self.shown} denies access: {brief(error)}\n{_ACCESS_ADVICE}")
        return Unreachable(f"MLflow at {self.shown} does not answer: {brief(error)}")

    def _experiments(self) -> list[Experiment]:
        try:
            return list(self._client.search_experiments(filter_string="tags.`search.id` != ''", max_results=10_000))
        except MlflowException as error:
            raise self._unreachable(error) from error

    def _checked(self, experiment: Experiment) -> Experiment:
        """The experiment, after checking its format and, if its artifacts have moved, updating their paths."""
        check_version(
            int(experiment.tags["search.format"]), FORMAT, "search record", f"{experiment.name!r} in {self.shown}"
        )
        return self._followed(experiment)

    def _followed(self, experiment: Experiment) -> Experiment:
        if self._database and os.access(self._database, os.W_OK) and (place := self._moved_to(experiment)):
            _repoint_artifacts(self.uri, experiment.artifact_location, place)
            return self._client.get_experiment(experiment.experiment_id)
        return experiment

    def _moved_to(self, experiment: Experiment) -> str | None:
        """Where the artifacts are now, if they were moved or copied along with the database."""
        if self._database and (relative := experiment.tags.get("search.artifacts")):
            folder = (self._database.resolve().parent / relative).resolve()
            if folder.is_dir() and folder.as_uri() != experiment.artifact_location:
                return folder.as_uri()
        return None


def absolute_address(uri: str | None) -> str:
    """The address in force, in a form that means the same store from any working folder."""
    given = check_address(uri) or sqlite_uri(DEFAULT_DATABASE)
    file = file_of(given)
    return sqlite_uri(file) if file and not file.is_absolute() else given


def _rebuilding(name: str) -> str:
    """A sentence for error messages on how to rebuild a lost store."""
    command = f"python -m search.run --name {shlex.quote(name)} --rebuild-records"
    return f"If the store was lost, `{command}` fills a new one from the search's folder."


def check_storage(storage: str) -> None:
    """Raise `InputError` unless `storage` takes files. An experiment's artifact location can't be changed later."""
    try:
        _try_artifacts(_location(storage, "").rstrip("/"))
    except Exception as error:  # each artifact store has its own errors
        raise InputError(f"--storage {without_password(storage)} can't be written to: {brief(error)}") from error


def _try_artifacts(location: str) -> None:
    """Write, list and delete a file at `location`. A search needs all three to keep only its best weights."""
    with _probe(location) as probe:
        get_artifact_repository(location).list_artifacts(probe)


@contextmanager
def _probe(location: str) -> Iterator[str]:
    """The name of a folder at `location` that holds one file for the length of the block."""
    artifacts = get_artifact_repository(location)
    probe = f"probe-{uuid.uuid4().hex}"
    with tempfile.NamedTemporaryFile() as file:
        artifacts.log_artifact(file.name, probe)
    try:
        yield probe
    finally:
        artifacts.delete_artifacts(probe)


def _location(storage: str, search_id: str) -> str:
    root = storage.rstrip("/") if "://" in storage else Path(storage).expanduser().resolve().as_uri()
    return f"{root}/{search_id}"


def file_of(uri: str) -> Path | None:
    """The file that a `sqlite:` address names, or None for any other address."""
    return Path(make_url(uri).database or "") if uri.startswith("sqlite:") else None


def create_database(path: Path) -> None:
    """Create an empty MLflow database unless there is one, atomically and under a lock.

    MLflow's own creation breaks when two processes do it at once, or when one is killed part-way.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with atomic(path) as draft:
                SqlAlchemyStore(sqlite_uri(draft), str(path.absolute().parent / "mlruns")).engine.dispose()


def _repoint_artifacts(uri: str, old: str, new: str) -> None:
    """Make the artifact addresses that are at or under `old` start with `new`. No file moves.

    MLflow stores absolute paths and its client can't change them, so this goes through its store's own classes.
    Otherwise `mlflow ui` and `models:/` addresses would lose the artifacts of a moved folder.
    """
    columns: tuple[Any, ...] = (
        SqlExperiment.artifact_location,
        SqlRun.artifact_uri,
        SqlLoggedModel.artifact_location,
        SqlModelVersion.storage_location,
    )
    with SqlAlchemyStore(uri, new).ManagedSessionMaker(read_only=False) as session:
        for column in columns:
            is_moved = (column == old) | column.startswith(f"{old}/", autoescape=True)
            for row in session.query(column.class_).filter(is_moved):
                setattr(row, column.key, new + getattr(row, column.key).removeprefix(old))
