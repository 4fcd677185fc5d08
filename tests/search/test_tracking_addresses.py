"""A tracking store takes a search's records, or is refused before training."""

import html
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mlflow
import pandas as pd
import pytest
from mlflow.entities import ViewType

from benchmarks.processes import SERVER_VARIABLES, kill_tree
from model.errors import InputError
from model.utils.yaml_file import read_yaml
from search import ensemble, report
from search import run as run_command
from search.engine.messages import Report
from search.storage.description import Description
from search.storage.tracking import Tracking, check_address
from search.storage.tracking.store import Unreachable, check_storage
from tests.commands import client_of, environment, run, trial_runs, wait_for, write_space
from tests.search.driver import Driver
from tests.toys import SAMPLE, SAMPLE_TASKS, write_yaml

PASSWORD = "hunter2"


@pytest.fixture(autouse=True)
def _forget_the_server():
    """Opening a server makes it the process's default store, and puts it in the environment."""
    yield
    mlflow.set_tracking_uri(None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def server_port(tmp_path_factory, empty_database):
    home = tmp_path_factory.mktemp("server")
    port = free_port()
    shutil.copy(empty_database, home)
    # The process that `mlflow server` starts, with the settings that it passes. Going through it takes twice as long.
    command = [sys.executable, "-m", "uvicorn", "mlflow.server.fastapi_app:app", "--port", str(port)]
    settings = {
        "_MLFLOW_SERVER_FILE_STORE": "sqlite:///mlflow.db",
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(home / "artifacts"),
    }
    server = subprocess.Popen(command, cwd=home, env=environment(**SERVER_VARIABLES, **settings))

    def listens():
        assert server.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_for(listens)
        yield port
    finally:
        kill_tree(server)


class Gateway(BaseHTTPRequestHandler):
    """Passes requests to the real server, but for those that its account may not make."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rules = self.server
        if rules.denied and rules.denied in f"{self.command} {self.path}":
            status, answer = 403, b"Permission denied"
        else:
            if rules.artifact_root and self.path.endswith("experiments/create"):  # as --default-artifact-root does
                body = json.dumps({"artifact_location": rules.artifact_root} | json.loads(body)).encode()
            with closing(HTTPConnection("127.0.0.1", rules.behind)) as connection:
                connection.request(self.command, self.path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                status, answer = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_DELETE = forward


@pytest.fixture
def gateway(server_port):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        gateway.behind = server_port
        gateway.denied = None
        gateway.artifact_root = None
        gateway.address = f"http://ada:{PASSWORD}@127.0.0.1:{gateway.server_port}"
        threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
        yield gateway
        gateway.shutdown()


def refusal(function, *arguments, kind=InputError):
    with pytest.raises(kind) as refused:
        function(*arguments)
    assert PASSWORD not in str(refused.value)
    return str(refused.value)


def assert_starts(address, name, artifacts, storage=None, search_id="an id"):
    """The store passes the check, takes the description, and is left with nothing of the check's own."""
    tracking = Tracking(address, create=True)
    tracking.check_writable(name, search_id, artifacts, storage)
    tracking.open_search(name, search_id, artifacts, storage, Description(space={"name": name}))
    assert tracking.find_search(name).description.space == {"name": name}
    client = client_of(tracking.uri)
    [parent] = client.search_runs([client.get_experiment_by_name(name).experiment_id], run_view_type=ViewType.ALL)
    assert [entry.path for entry in client.list_artifacts(parent.info.run_id)] == ["search"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("databricks", "Databricks is not supported"),
        ("databricks://profile", "Databricks is not supported"),
        ("databricks-uc", "Unity Catalog is a registry"),
        ("databricks-uc://profile", "Unity Catalog is a registry"),
        ("uc:http://127.0.0.1:1", "Unity Catalog is a registry"),
        ("arn:aws:sagemaker:us-west-2:123456789012:mlflow-tracking-server/team", "SageMaker is not supported"),
        ("azureml://workspace.invalid/mlflow/v1.0/subscriptions/0", "Azure Machine Learning is not supported"),
        ("./mlruns", "plain folder"),
        ("file:///mlruns", "plain folder"),
        ("localhost:5000", "no store of this kind"),
        (f"ada:{PASSWORD}@localhost:5000", "no store of this kind"),
        (f"postgres://ada:{PASSWORD}@localhost/mlflow", "no store of this kind"),
        (f"http://ada:{PASSWORD}/{PASSWORD}@localhost:5000", "/ as %2F"),
        (f"postgresql://ada:{PASSWORD}@{PASSWORD}@localhost/mlflow", "@ as %40"),
    ],
)
def test_an_address_that_cannot_work_is_refused_from_its_text(address, cause, monkeypatch):
    flagged = refusal(check_address, address)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    inherited = refusal(check_address, None)
    assert (flagged.split()[0], inherited.split("=")[0]) == ("--tracking-uri", "MLFLOW_TRACKING_URI")
    for message in (flagged, inherited):
        assert cause in message
        assert "Give an MLflow server" in message


def test_a_command_exits_2_on_such_an_address(folder, call):
    printed = call(ensemble, "--tracking-uri", "azureml://workspace.invalid/mlflow", code=2)
    assert "Azure Machine Learning is not supported" in printed.err


@pytest.mark.parametrize(
    "address",
    [
        "sqlite:////data/my records/mlflow.db",
        "http://[::1]:5000",
        "https://ada:p%2Fss@mlflow.invalid/team",
        "postgresql://ada:p/ss@db.invalid:5432/mlflow",
        "postgresql+psycopg:///mlflow?host=/run/postgresql",
        "mysql+pymysql://db.invalid/mlflow",
        "mssql+pyodbc:///?odbc_connect=DSN%3Dmlflow",
    ],
)
def test_servers_and_databases_are_accepted(address):
    assert check_address(address) == address


def test_a_scheme_is_accepted_once_a_plugin_adds_it(tmp_path, monkeypatch):
    assert "no store of this kind" in refusal(check_address, "ours://team")
    plugin = tmp_path / "ours-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Name: ours\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[mlflow.tracking_store]\nours = ours:Store\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert check_address("ours://team") == "ours://team"


@pytest.mark.parametrize(
    ("denied", "step"),
    [
        ("experiments/create", "create the experiment"),
        ("runs/create", "record a run"),
        ("runs/log-batch", "record a run"),
        ("PUT /api/2.0/mlflow-artifacts", "write, list and delete files"),
        ("DELETE /api/2.0/mlflow-artifacts", "write, list and delete files"),
    ],
)
@pytest.mark.slow
def test_a_server_that_denies_a_write_is_refused_until_it_allows_it(gateway, tmp_path, denied, step):
    gateway.denied = denied
    name = tmp_path.name
    tracking = Tracking(gateway.address, create=True)
    assert tracking.check_name(name, None, False, None) is None
    message = refusal(tracking.check_writable, name, "an id", tmp_path, None)
    assert f"could not {step}" in message
    assert " 403 " in message
    gateway.denied = None
    assert_starts(gateway.address, name, tmp_path, search_id="the id of another folder")


@pytest.mark.parametrize("fix", ["server", "storage"])
def test_a_server_whose_artifacts_the_client_cannot_write_leaves_the_name_free(gateway, tmp_path, fix):
    (tmp_path / "file").touch()
    gateway.artifact_root = str(tmp_path / "file" / "artifacts")
    name = f"artifacts-{fix}"
    message = refusal(Tracking(gateway.address, create=True).check_writable, name, "an id", tmp_path, None)
    assert f"files in {gateway.artifact_root}" in message
    assert "--storage" in message
    if fix == "server":
        gateway.artifact_root = None
    assert_starts(gateway.address, name, tmp_path, str(tmp_path / "weights") if fix == "storage" else None)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_server_whose_folder_is_not_this_machines_is_refused_until_it_is(gateway, tmp_path, monkeypatch, scheme):
    monkeypatch.chdir(tmp_path)
    gateway.artifact_root = f"{scheme}/proc/self/cwd/root"  # each process has its own
    name = tmp_path.name
    message = refusal(Tracking(gateway.address, create=True).check_writable, name, "an id", tmp_path, None)
    assert "do not share that folder" in message and "--artifacts-destination" in message
    assert not any(path.is_file() for path in (tmp_path / "root").rglob("*"))
    gateway.artifact_root = f"{scheme}{tmp_path / 'shared'}"
    assert_starts(gateway.address, name, tmp_path)


def test_a_server_that_is_down_or_denies_reads_is_unreachable_so_that_a_resumed_search_goes_on(gateway):
    down = Tracking(f"http://ada:x@{PASSWORD}@127.0.0.1:{free_port()}", create=True)
    assert "does not answer" in refusal(down.check_name, "toy", "an id", True, None, kind=Unreachable)
    gateway.denied = "GET"
    closed = Tracking(gateway.address, create=True)
    assert "MLFLOW_TRACKING_TOKEN" in refusal(closed.check_name, "toy", "an id", True, None, kind=Unreachable)


def test_a_database_that_takes_no_writes_is_refused_until_it_does(folder):
    def execute(statement):
        with closing(sqlite3.connect(folder / "mlflow.db")) as connection:
            connection.execute(statement)

    # File permissions would not stop root.
    execute("CREATE TRIGGER deny BEFORE INSERT ON experiments BEGIN SELECT RAISE(ABORT, 'permission denied'); END")
    message = refusal(Tracking(None, create=True).check_writable, "toy", "an id", folder / "artifacts", None)
    assert "could not create the experiment 'toy'" in message
    assert "permission denied" in message
    execute("DROP TRIGGER deny")
    assert_starts(None, "toy", folder / "artifacts")


def test_a_refusal_leaves_an_experiment_with_trials_alone(folder):
    artifacts = folder / "artifacts"
    client = client_of(folder)
    assert_starts(None, "toy", artifacts)
    client.create_run(client.get_experiment_by_name("toy").experiment_id, tags={"trial.number": "0"})
    shutil.rmtree(artifacts)
    artifacts.touch()
    assert "files in" in refusal(Tracking(None, create=True).check_writable, "toy", "an id", artifacts, None)
    assert client.get_experiment_by_name("toy").lifecycle_stage == "active"


@pytest.mark.slow
def test_a_server_is_sent_no_text_unless_the_user_asks(folder, encoder, evaluations, call, server_port, tmp_path):
    tasks = read_yaml(SAMPLE_TASKS)
    for spec in tasks.values():
        spec |= {split: str(SAMPLE / spec[split]) for split in ("train", "dev")}
    tasks["sentiment"]["test"] = tasks["sentiment"]["dev"]
    write_yaml(folder / "tasks.yaml", tasks)
    address = f"http://127.0.0.1:{server_port}"
    texts = pd.read_csv(SAMPLE / "sentiment-dev.csv")["text"]
    client = client_of(address)
    where = ("--name", "toy", "--tracking-uri", address)

    def quotes_a_text(file):
        content = pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else file.read_text(errors="replace")
        return any(text in html.unescape(content) for text in texts)

    def uploaded_with_texts(scratch):
        for stored in client.search_runs([client.get_experiment_by_name("toy").experiment_id]):
            client.download_artifacts(stored.info.run_id, "", tmp_path / scratch / stored.info.run_id)
        files = [file for file in (tmp_path / scratch).rglob("*") if file.is_file()]
        assert {"report.html", "sentiment.parquet"} <= {file.name for file in files}
        return {file.name for file in files if quotes_a_text(file)}

    driver = Driver(write_space(folder, encoder, top={"tasks": "tasks.yaml"}), evaluations)
    driver.trial(0.5)
    failed = driver.ledger.new_trial().number
    trace = f'  File "mine.py", line 3, in pool\nKeyError: {texts[0]}\n'
    failure = Report(output=texts[1], error=f"KeyError: {texts[0]} (mine.py, line 3, in pool)", traceback=trace)
    driver.ledger.writer.log(failed, failure)
    driver.report(failed, failure)
    driver.publish(tracking_uri=address)
    assert trial_runs(address)[failed].data.tags["trial.error"] == "KeyError (mine.py, line 3, in pool)"
    scored = json.loads(call(ensemble, "--json", *where).out)["test"]
    call(report, *where)
    assert quotes_a_text(folder / "runs/toy/report.html")
    assert uploaded_with_texts("by default") == set()
    assert "not scored" in call(ensemble, "--runs-dir", "laptop", *where).err

    asking = write_space(folder, encoder, top={"tasks": "tasks.yaml"}, upload_texts=True)
    Driver(asking, evaluations).publish(tracking_uri=address)
    assert json.loads(call(ensemble, "--json", "--runs-dir", "laptop", *where).out)["test"] == scored
    call(report, *where)
    of_the_failure = {"log.txt", "traceback.txt", "record.json"}
    assert uploaded_with_texts("when asked") == {"report.html", "sentiment.parquet", *of_the_failure}
    # Other tests share the server, and need the name.
    client.rename_experiment(client.get_experiment_by_name("toy").experiment_id, "texts")


def test_a_password_in_a_storage_address_is_not_shown():
    assert "ftp://127.0.0.1" in refusal(check_storage, f"ftp://ada:{PASSWORD}@127.0.0.1:{free_port()}/weights")


@pytest.mark.slow
def test_a_search_is_refused_before_it_trains(folder, encoder, call, gateway):
    space = write_space(folder, encoder)
    assert "Databricks is not supported" in call(run_command, space, "--tracking-uri", "databricks", code=2).err
    assert not (folder / "runs").exists()
    gateway.denied = "runs/create"
    printed = run("run", space, "--tracking-uri", gateway.address, cwd=folder, code=2).stderr
    assert "Use an account that may create experiments and runs" in printed
    assert not (folder / "runs/toy/study.db").exists()
