"""A real three-node Ray cluster and an MLflow server, in a network namespace."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import psutil
import pytest

from benchmarks.processes import MLFLOW_SERVER, SERVER_VARIABLES, kill_tree
from tests.commands import environment, finish, run, start_faulty, starts, trial_runs, wait_for, write_space
from tests.namespace import hiding, needs_namespace, shared_namespace
from tests.search.site import HEAD, RAY, S3, TRACKING, VARIABLES, Site
from tests.toys import ROOT, blocks

SHARED_GPU = {"resources": {"gpus_per_trial": 0.5}}

pytestmark = pytest.mark.slow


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
    printed = run("ensemble", "--top", 3, "--tracking-uri", TRACKING, "--json", cwd=laptop, prefix=prefix, **VARIABLES)
    summary = json.loads(printed.stdout)
    assert summary["name"] == name
    assert len(list(laptop.rglob("*.safetensors"))) == len(summary["members"]) == 3
    return laptop, prefix


@needs_namespace
def test_a_search_with_the_users_own_loss_outlives_a_node_and_ensembles_from_another_machine(site, encoder):
    code = blocks("extending.md", "python")[0]
    (site.driver / "my_losses.py").write_text(code)  # the nodes can't see this folder
    trial = {"each_task": {"regression_loss": "log_cosh"}}
    top = SHARED_GPU | {"imports": ["my_losses.py"]}
    space = write_space(site.driver, encoder, trial, top=top, trials=6, checkpoint_seconds=0, early_stopping=False)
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
    assert {psutil.Process(note["pid"]).nice() for note in starts(site.root)} == {psutil.Process().nice()}
    kill_tree(site.workers[0])
    progress = finish(driver).stderr
    assert "3 at a time, each on 1 CPU and 0.5 GPU" in progress
    assert f"trial {trial} lost its worker" in progress
    first, second = (note["step"] for note in starts(site.root) if note["trial"] == trial)
    assert first == 0 < second
    runs = trial_runs(site.server)
    assert [(trial_run.info.status, trial_run.data.params["similarity.regression_loss"]) for trial_run in runs] == [
        ("FINISHED", "log_cosh")
    ] * 6
    laptop, prefix = ensemble_elsewhere(site, "toy")  # which has no `my_losses.py`
    run("report", "--tracking-uri", TRACKING, cwd=laptop, prefix=prefix, **VARIABLES)
    assert "log_cosh" in (laptop / "runs/toy/report.html").read_text()


@needs_namespace
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_a_submitted_job_finds_its_gpus_unusable_and_stores_its_weights_in_s3(site, encoder):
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

    space = write_space(site.driver, encoder, name="job", trials=5, keep=3)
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
    assert "no GPU can be used, so the search runs on CPUs" in job.stdout
    runs = trial_runs(site.server, "job")
    assert [trial_run.info.artifact_uri.startswith("s3://weights/searches/") for trial_run in runs] == [True] * 5
    ensemble_elsewhere(site, "job")
