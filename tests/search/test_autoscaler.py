"""Ray's real autoscaler, whose nodes are processes of this machine, in a network namespace."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import optuna
import psutil
import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

import model
from model.errors import InputError
from search import ensemble
from search.engine.resources import HEAD_RESOURCE, Cluster, NodeType, choose_trial_resources
from search.space.sections import Resources
from tests.commands import environment, finish, start, start_faulty, starts, trial_runs, wait_for, write_space
from tests.namespace import needs_namespace, shared_namespace
from tests.search.site import HEAD, VARIABLES, Site
from tests.toys import ROOT, SAMPLE_TASKS, write_toy_encoder, write_yaml

BASE = 110_000_000
NODES = 3
G5 = NodeType({"CPU": 4, "GPU": 1}, 16)


@pytest.fixture
def site(tmp_path):
    with shared_namespace() as inside, ExitStack() as stack:
        site = Site(tmp_path, inside, stack)
        site.sockets = stack.enter_context(TemporaryDirectory())  # a socket's path must be short
        yield site


def start_head(site, *options, **variables):
    address = "--node-ip-address=127.0.0.2", f"--temp-dir={site.sockets}", "--include-dashboard=false"
    return site.start_node("head", "--head", *address, *options, **variables)


def start_autoscaler(site, head_cpus=0, version=1, idle_minutes=5):
    provider = {"type": "fake_multinode", "gcs_address": HEAD, "launch_multiple": True, "use_node_id_as_ip": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    resources = {"CPU": 1, "GPU": 1, "object_store_memory": 200_000_000}
    types = {
        "ray.head.default": {"resources": {"CPU": head_cpus}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": NODES},
    }
    config = {"cluster_name": "test", "max_workers": NODES, "provider": provider, "auth": {}, "upscaling_speed": 16}
    config |= {"available_node_types": types, "head_node_type": "ray.head.default"}
    config |= {"idle_timeout_minutes": idle_minutes}
    config |= {"file_mounts": {}, "cluster_synced_files": [], "initialization_commands": [], "setup_commands": []}
    config |= {f"{node}_{stage}_commands": [] for node in ("head", "worker") for stage in ("setup", "start_ray")}
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    if version == 2:  # as `ray up` starts it
        variables |= {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
        variables |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
        # The wheel lacks the defaults that this version reads for the provider's own name.
        provider |= {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    path = write_yaml(site.root / "autoscaler.yaml", config)
    return start_head(site, f"--num-cpus={head_cpus}", f"--autoscaling-config={path}", **variables)


def raylet_of(head, node_id):
    for process in psutil.Process(head.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name() == "raylet" and f"--node_id={node_id}" in process.cmdline():
                return process
    return None


def kill_node(head, node_id):
    raylet = raylet_of(head, node_id)
    for process in [raylet, *raylet.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@needs_namespace
@pytest.mark.slow
def test_full_yaml_scales_up_from_no_workers_loses_a_node_and_ensembles(site, folder, call):
    head = start_autoscaler(site)
    encoder = write_toy_encoder(site.root / "encoder")
    shortened = {"trial.encoder": encoder, "trial.steps": 24, "trial.evaluations": 2, "search.checkpoint_seconds": 0}
    shortened |= {"resources.gpus_per_trial": "auto"}
    (folder / "stalled").touch()  # so that the node takes snapshots with it
    driver = start(
        "tests.search.faulty",
        *(ROOT / "spaces/full.yaml", "--tasks", SAMPLE_TASKS, "--trials", 7, "--address", HEAD),
        *(f"--set={key}={value}" for key, value in shortened.items()),
        cwd=folder,
        prefix=site.inside,
        FAULTS=json.dumps(dict.fromkeys(range(7), "held")),
        NOTES=str(folder / "notes"),
        **VARIABLES,
    )

    site.ends_with_it(driver)

    def is_training_everywhere():
        assert head.poll() is None, (site.root / "head" / "log").read_text()
        assert driver.poll() is None, driver.communicate()
        return len({note["node"] for note in starts(folder)}) == NODES

    wait_for(is_training_everywhere)
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{folder}/runs/full/study.db")
    assert len(study.trials) <= len(starts(folder)), "a trial is drawn only once it has a worker"
    lost = starts(folder)[-1]
    kill_node(head, lost["node"])
    (folder / "stalled").unlink()
    (folder / "released").touch()

    progress = finish(driver).stderr
    assert f"Asking for {NODES} workers with 1 CPU and 0.25 GPU each. Waiting for the autoscaler" in progress
    assert f"{NODES} workers up.\n" in progress
    assert f"trial {lost['trial']} lost its worker" in progress
    assert [run.info.status for run in trial_runs(folder, "full")] == ["FINISHED"] * 7
    assert len(json.loads(call(ensemble, "--top", 3, "--json").out)["members"]) == 3
    assert len(model.load("runs/full/ensemble").predict(["a fine film"], "sentiment")) == 1


@needs_namespace
@pytest.mark.slow
def test_a_node_that_is_given_up_is_removed_while_the_search_goes_on(site, folder, encoder):
    head = start_autoscaler(site, version=2, idle_minutes=0.2)
    whole_gpu = {"resources": {"gpus_per_trial": 1}}
    space = write_space(folder, encoder, {"steps": 1000}, top=whole_gpu, trials=1, baselines=False)
    faults = {"first node": "old driver", 0: "held"}
    driver = start_faulty(space, faults, "--address", HEAD, prefix=site.inside, **VARIABLES)
    site.ends_with_it(driver)

    wait_for(lambda: starts(folder) or driver.poll() is not None, timeout=120)
    assert driver.poll() is None, driver.communicate()
    bad_node = (folder / "first node").read_text().split()[0]
    assert raylet_of(head, starts(folder)[0]["node"])
    wait_for(lambda: not raylet_of(head, bad_node), timeout=120)
    assert driver.poll() is None
    (folder / "released").touch()
    assert "gets no trials: the driver is too old." in finish(driver).stderr
    assert [run.info.status for run in trial_runs(folder)] == ["FINISHED"]


@needs_namespace
@pytest.mark.slow
def test_with_a_head_that_has_cpus_auto_still_asks_the_second_autoscaler_for_gpus(site):
    start_autoscaler(site, head_cpus=2, version=2)
    program = (
        f"import ray; ray.init({HEAD!r})\n"
        "from search.engine import resources\n"
        "from search.engine.cluster import autoscaler_node_types\n"
        "from search.space.sections import Resources\n"
        "cluster = resources.Cluster([node['Resources'] for node in ray.nodes()], autoscaler_node_types())\n"
        f"share = resources.choose_trial_resources(Resources(), cluster, {BASE}, trials=64)\n"
        "print(share.gpus, share.slots, share.most_waiting)"
    )
    command = [*site.inside, sys.executable, "-c", program]
    assert subprocess.check_output(command, env=environment(**VARIABLES), text=True).split()[-3:] == ["1.0", "0", "3"]


@needs_namespace
@pytest.mark.slow
def test_where_node_types_cannot_be_read_an_explicit_request_waits_and_says_why(site, folder, encoder):
    start_head(site, "--num-cpus=1", "--no-monitor")  # as KubeRay starts a head whose autoscaler runs beside it
    space = write_space(folder, encoder, top={"resources": {"gpus_per_trial": 1}})
    driver = start("run", space, "--address", HEAD, cwd=folder, prefix=site.inside, **VARIABLES)
    site.ends_with_it(driver)
    said = next((line for line in driver.stderr if line.startswith("Asking")), "")
    assert re.match(r"Asking for 4 workers with 1 CPU and 1 GPU each\. .* can't be read from here.* waits", said)
    os.kill(driver.pid, signal.SIGINT)
    assert "4 still to run" in finish(driver, 130).stdout


@pytest.mark.parametrize(("asked", "trials", "workers"), [({}, 64, 16), ({}, 5, 5), ({"max_concurrent": 3}, 64, 3)])
def test_it_asks_for_as_many_nodes_as_it_can_use(asked, trials, workers):
    cluster = Cluster([{HEAD_RESOURCE: 1}, G5.resources], [G5])
    assert choose_trial_resources(Resources(**asked), cluster, BASE, trials).most_waiting == workers


@pytest.mark.parametrize(
    ("asked", "node_types", "workers"),
    [({}, [], 3), ({"max_concurrent": 2}, [], 2), ({"gpus_per_trial": 0.5}, [], 0), ({}, [G5], 0), ({}, None, 0)],
)
def test_workers_are_added_for_folds_only_on_whole_gpus_with_no_autoscaler(asked, node_types, workers):
    cluster = Cluster([G5.resources] * 3, node_types)
    assert choose_trial_resources(Resources(**asked), cluster, BASE, trials=1).most_with_folds == workers


def test_a_request_that_no_node_type_can_meet_is_refused():
    with pytest.raises(InputError, match="no node has that"):
        choose_trial_resources(Resources(cpus_per_trial=8), Cluster([{HEAD_RESOURCE: 1}], [G5]), BASE, trials=4)


def test_auto_does_not_guess_what_unseen_workers_have():
    with pytest.raises(InputError, match=r"resources\.gpus_per_trial=1"):
        choose_trial_resources(Resources(), Cluster([{HEAD_RESOURCE: 1}], None), BASE, trials=4)
