import gc
import os
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

from model.bundle import Member
from model.config import TrialConfig
from model.encoder.pretrained import load_pretrained
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import tokenise
from model.training.supervised import build_trainer
from search.utils.process_state import set_library_defaults
from tests.tagged import mixed_tasks
from tests.toys import SAMPLE_TASKS, toy_config, write_toy_encoder

set_library_defaults()  # before any test imports Ray or MLflow
settings.register_profile(
    "seeded", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(200_000)  # as the commands do
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "RAY_worker_niceness"):
    os.environ.pop(name, None)
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:  # under `nohup` or `&`, the commands under test would inherit that
        signal.signal(number, lambda number, frame: None)


def pytest_collection_modifyitems(items):
    """The files that run searches come first, so that no process is left alone with a long one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/search/", "tests/released/")))


def pytest_collection_finish():
    gc.freeze()  # spares every later collection a walk through the libraries' own objects


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_toy_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def pretrained(encoder):
    return load_pretrained(encoder)


@pytest.fixture(scope="session")
def examples():
    return load_tasks(SAMPLE_TASKS)


@pytest.fixture(scope="session")
def tokens(examples, pretrained):
    return tokenise(examples, pretrained.vocabulary)


@pytest.fixture(scope="session")
def new_trainer(pretrained, tokens):
    return lambda **changes: build_trainer(toy_config(**changes), pretrained, tokens, "cpu")


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A classification, a multi-label and a tagging task."""
    return load_tasks(mixed_tasks(tmp_path_factory.mktemp("mixed")))


@pytest.fixture(scope="session")
def mixed_member(mixed, pretrained):
    config = TrialConfig(steps=150, batch_size=16, lr=1e-2, dropout=0, sampling="all", max_length=16, precision="fp32")
    trainer = build_trainer(config, pretrained, tokenise(mixed, pretrained.vocabulary), "cpu")
    trainer.fit()
    return Member(trainer.network, pretrained.vocabulary)
