import shutil

import pytest

from search import cli
from search.storage.tracking.store import create_database
from tests.commands import write_space
from tests.search.driver import Driver


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    create_database(path)
    return path


@pytest.fixture
def folder(tmp_path, empty_database, monkeypatch):
    """The working folder. Copying an empty MLflow store in saves the seconds that creating one takes."""
    path = tmp_path / "work"
    path.mkdir()
    shutil.copy(empty_database, path)
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def call(capsys):
    """Run a command's `main` in this process, and return what it printed."""

    def call(command, *arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.exit_with(lambda: command.main([str(argument) for argument in arguments]))
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return printed

    return call


@pytest.fixture(scope="session")
def evaluations(new_trainer):
    trainers = [new_trainer(seed=seed) for seed in range(4)]
    return [(trainer.fit().dev, trainer.network) for trainer in trainers]


@pytest.fixture
def driver(folder, encoder, evaluations):
    return Driver(write_space(folder, encoder, keep=3, trials=30), evaluations)
