"""Starts Ray as a search does, has Tune run two workers, and prints what it saw as JSON. Its argument is a folder."""

import json
import os
import sys
from pathlib import Path

import psutil
import ray
from ray import tune
from ray._private.worker import global_worker
from ray.core.generated.autoscaler_pb2 import ClusterConfig

from search.engine import ray_internals
from search.engine.cluster import autoscaler_node_types, ray_session

PRELOADED = "pyclbr", "tabnanny"  # nothing else imports these


class Unreadable:
    """The driver can't unpickle it, and so gets a kind of error that Tune doesn't expect."""

    def __reduce__(self):
        return int, ("no number",)

    def __deepcopy__(self, memo):
        return self


class Worker(tune.Trainable):
    def step(self):
        if self.config["is_unreadable"]:
            return {"seen": Unreadable()}
        seen = {
            "niceness": os.nice(0),
            "own variables": ray.get_runtime_context().runtime_env.env_vars(),
            "preloaded": [name in sys.modules for name in PRELOADED],
            "address": ray.util.get_node_ip_address(),
            "cluster file": (Path.home() / "ray_bootstrap_config.yaml").read_text(),
        }
        return {"seen": json.dumps(seen), "done": True}


def run_workers(scratch):
    checkpoints = tune.CheckpointConfig(checkpoint_at_end=False)
    settings = tune.RunConfig(storage_path=str(scratch), checkpoint_config=checkpoints, verbose=0)
    space = {"is_unreadable": tune.grid_search([True, False])}
    with ray_internals.any_error_as_a_death():
        return tune.Tuner(Worker, param_space=space, run_config=settings).fit()


def node_types_of_a_hosted_platform():
    config = ClusterConfig()
    for gpus, most in ((1, 3), (2, 0), (4, -1)):
        config.node_group_configs.add(resources={"GPU": gpus}, max_count=most)
    global_worker.gcs_client.report_cluster_config(config.SerializeToString())
    return [[node_type.resources["GPU"], node_type.count] for node_type in autoscaler_node_types()]


def main(folder):
    os.nice(2)
    os.environ["AWS_ACCESS_KEY_ID"] = "test"  # Tune would pass this on
    scratch = folder / "scratch"
    scratch.mkdir()
    signals = []
    with ray_session(None, folder / "log", scratch, PRELOADED) as cluster:
        unreadable, readable = run_workers(scratch)
        seen = {
            "niceness": os.nice(0),
            "cores": cluster.nodes[0]["CPU"],
            "worker": json.loads(readable.metrics["seen"]),
            "error": str(unreadable.error),
            "node types": node_types_of_a_hosted_platform(),
            "commands": [child.cmdline() for child in psutil.Process().children()],
        }
        sys.addaudithook(lambda event, arguments: signals.append(arguments[1]) if event == "os.kill" else None)
    seen["signals"] = signals
    seen["left"] = [child.cmdline() for child in psutil.Process().children()]
    print(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
