"""A real three-node Ray cluster and an MLflow server, in a network namespace."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from benchmarks.processes import MLFLOW_SERVER, SERVER_VARIABLES, kill_tree
from model.yaml_file import read_yaml
from search.engine.resources import Cluster, choose_share
from search.space.sections import Resources
from tests.commands import environment, finish, run, start_faulty, starts, trial_runs, wait_for, write_space
from tests.namespace import hiding, needs_namespace, shared_namespace
from tests.toys import ROOT

RAY = str(Path(sys.executable).with_name("ray"))
HEAD, TRACKING, S3 = "127.0.0.2:6379", "http://127.0.0.1:5000", "http://127.0.0.1:8333"
SECRETS = {"RAY_AUTH_TOKEN": "a" * 64, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
VARIABLES = SECRETS | {
    "MLFLOW_S3_ENDPOINT_URL": S3,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SHARED_GPU = {"resources": {"gpus_per_trial": 0.5}}


class Site:
    def __init__(self, root, inside, stack):
        self.root, self.inside, self._stack = root, inside, stack
        self.driver, self.server = root / "driver", root / "server"
        self.driver.mkdir()
        self.server.mkdir()

    def spawn(self, name, command, **variables):
        home = self.root / name
        home.mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks who its cloud provider is
        log = self._stack.enter_context((home / "log").open("w"))
        variables = environment(**VARIABLES, **variables, HOME=str(home), PYTHONPATH="")
        process = subprocess.Popen([*self.inside, *command], cwd=home, env=variables, stdout=log, stderr=log)
        self._stack.callback(kill_tree, process)
        return process

    def start_node(self, name, *options, prefix=()):
        common = ["--block", "--disable-usage-stats", "--object-store-memory=200000000"]
        node = self.spawn(name, [*prefix, RAY, "start", *common, *options])
        log = self.root / name / "log"
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def request(self, url, method="GET"):
        program = f"import urllib.request as u; u.urlopen(u.Request({url!r}, method={method!r}), timeout=5)"
        return subprocess.run([*self.inside, sys.executable, "-S", "-c", program], capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory, encoder, empty_database):
    with shared_namespace() as inside, ExitStack() as stack:
        site = Site(tmp_path_factory.mktemp("site"), inside, stack)
        sockets = stack.enter_context(TemporaryDirectory())  # a socket's path must be short
        shutil.copy(empty_database, site.server)
        site.spawn("server", [*MLFLOW_SERVER, "5000"], **SERVER_VARIABLES)
        site.start_node("head", "--head", "--node-ip-address=127.0.0.2", "--num-cpus=0", f"--temp-dir={sockets}")
        hidden = hiding(site.driver, site.server, encoder, *(ROOT / name for name in ("model", "search", "spaces")))
        site.workers = [
            site.start_node(
                f"node{host}",
                *(f"--address={HEAD}", f"--node-ip-address=127.0.0.{host}", f"--num-cpus={cpus}", "--num-gpus=1"),
                *(f"--min-worker-port={host * 5000}", f"--max-worker-port={host * 5000 + 999}"),
                prefix=hidden,
            )
            for host, cpus in ((3, 1), (4, 2))
        ]
        wait_for(lambda: site.request(f"{TRACKING}/health"))
        yield site


def ensemble_elsewhere(site, name):
    laptop = site.root / f"laptop-{name}"
    laptop.mkdir()
    prefix = [*site.inside, *hiding(site.driver, site.server)]
    printed = run("ensemble", "--tracking-uri", TRACKING, "--json", cwd=laptop, prefix=prefix, **VARIABLES)
    summary = json.loads(printed.stdout)
    assert summary["name"] == name
    assert len(list(laptop.rglob("*.safetensors"))) == len(summary["members"]) == 3


@needs_namespace
def test_a_search_outlives_a_node_and_ensembles_from_another_machine(site, encoder):
    space = write_space(site.driver, encoder, top=SHARED_GPU, trials=6, checkpoint_seconds=0, early_stopping=False)
    driver = start_faulty(
        space,
        dict.fromkeys(range(3), "slow"),
        *("--address", HEAD, "--tracking-uri", TRACKING),
        notes=site.root / "notes",
        prefix=site.inside,
        TMPDIR=str(site.driver),
        **VARIABLES,
    )

    def trial_with_a_checkpoint_on_the_first_node():
        assert driver.poll() is None, driver.communicate()
        local = {process.pid for process in psutil.Process(site.workers[0].pid).children(recursive=True)}
        trials = [note["trial"] for note in starts(site.root) if note["pid"] in local]
        return [trial for trial in trials if (site.driver / f"runs/toy/trials/{trial}/checkpoint.safetensors").exists()]

    [trial] = wait_for(trial_with_a_checkpoint_on_the_first_node)
    kill_tree(site.workers[0])
    progress = finish(driver).stderr
    assert "3 at a time, each on 1 CPU and 0.5 GPU" in progress
    assert f"trial {trial} lost its worker" in progress
    first, second = (note["step"] for note in starts(site.root) if note["trial"] == trial)
    assert first == 0 < second
    assert [each.info.status for each in trial_runs(site.server)] == ["FINISHED"] * 6
    ensemble_elsewhere(site, "toy")


@needs_namespace
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_a_submitted_job_stores_its_weights_in_s3(site, encoder):
    options = [
        "-dir=.",
        "-ip=127.0.0.1",
        "-s3",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
    ]
    site.spawn("s3", ["weed", "server", *options])
    create = f"import boto3; boto3.client('s3', endpoint_url={S3!r}).create_bucket(Bucket='weights')"
    variables = environment(**VARIABLES)
    wait_for(lambda: site.request(f"{S3}/healthz"))
    subprocess.run([*site.inside, sys.executable, "-c", create], env=variables, check=True)

    space = write_space(site.driver, encoder, name="job", top=SHARED_GPU, trials=5, keep=3)
    search = [
        sys.executable,
        "-m",
        "search.run",
        space,
        "--tracking-uri",
        TRACKING,
        "--storage",
        "s3://weights/searches",
    ]
    submit = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", *map(str, search)]
    job = subprocess.run([*site.inside, *submit], env=variables, capture_output=True, text=True, timeout=240)
    assert job.returncode == 0, job.stdout + job.stderr
    assert "Joining the Ray cluster" in job.stdout
    runs = trial_runs(site.server, "job")
    assert [each.info.artifact_uri.startswith("s3://weights/searches/") for each in runs] == [True] * 5
    ensemble_elsewhere(site, "job")


def test_the_cluster_file_fits_rays_schema_and_opens_only_ssh():
    config = prepare_config(read_yaml(ROOT / "ray_cluster.yaml"))
    validate_config(config)
    assert [(rule["FromPort"], rule["ToPort"]) for rule in config["provider"]["security_group"]["IpPermissions"]] == [
        (22, 22)
    ]
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["node_config"]["InstanceMarketOptions"]["MarketType"]) == (0, "spot")
    installs = [command for command in config["head_setup_commands"] if "pip install" in command]
    assert installs
    assert all("-c constraints.txt" in command for command in installs)


def test_on_an_autoscaling_cluster_a_trial_waits_for_a_node_that_can_be_added():
    share = choose_share(Resources(), Cluster([{"CPU": 0}], [{"CPU": 4, "GPU": 1}]), 110_000_000, trials=64)
    assert (share.gpus, share.slots) == (1, 0)
    assert share.most_waiting > 1
