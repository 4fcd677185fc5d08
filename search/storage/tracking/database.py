"""Creates and repairs a tracking store that is a local SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow.entities import Experiment
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy.engine import make_url

from model.utils.files import atomic
from search.utils.sqlite import sqlite_uri

_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def file_of(uri: str) -> Path | None:
    """The file that a `sqlite:` address names, or None for any other address."""
    return Path(make_url(uri).database or "") if uri.startswith("sqlite:") else None


def create(path: Path) -> None:
    """Create an empty MLflow database unless there is one, atomically and under a lock.

    MLflow's own creation breaks when two processes do it at once, or when one is killed part-way.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with atomic(path) as draft:
                SqlAlchemyStore(sqlite_uri(draft), str(path.absolute().parent / "mlruns")).engine.dispose()


def move_artifacts(path: Path, experiment: Experiment, location: str) -> None:
    """Rewrite the artifact paths of an experiment and its runs and models to start with `location`. No file moves.

    MLflow stores absolute paths and has no call to change them, so a moved folder would otherwise lose its artifacts.
    """
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        for table, column in _PATH_COLUMNS.items():
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column} || '/', :old || '/') = 1",
                {"old": experiment.artifact_location, "new": location},
            )
