"""Learns which nodes a cluster's autoscaler can add."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import state, worker

from model.errors import InputError
from model.utils.yaml_file import read_yaml
from search.engine.resources import HEAD_RESOURCE, NodeType

_ASKING_SECONDS = 60
_CONFIG_FLAG = "--autoscaling-config="
_UNLIMITED = 10_000


def node_types() -> list[NodeType] | None:
    """The kinds of worker node that the connected cluster may add. The list is empty if it has no autoscaler.

    Returns None if that can't be read, as on KubeRay, whose autoscaler runs outside Ray's head.
    """
    if reported := state.state.get_cluster_config():  # hosted platforms report it; Ray's own autoscalers don't
        groups = [group for group in reported.node_group_configs if group.max_count]
        return [NodeType(dict(each.resources), each.max_count if each.max_count > 0 else _UNLIMITED) for each in groups]
    here = ray.get_runtime_context().get_node_id()
    if any(node["NodeID"] == here and HEAD_RESOURCE in node["Resources"] for node in ray.nodes()):
        return _read_on_head()
    on_head = ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(_read_on_head)
    with suppress(ray.exceptions.RayError):
        return ray.get(on_head.remote(), timeout=_ASKING_SECONDS)
    return None


def _read_on_head() -> list[NodeType] | None:
    """Read the node types from the config file named on the command line of Ray's monitor. Runs on the head node."""
    this_cluster = f"--logs-dir={worker.global_worker.node.get_logs_dir_path()}"
    for process in psutil.process_iter(["cmdline", "cwd"]):
        command = process.info["cmdline"] or []
        if this_cluster in command and any("autoscaler" in part and part.endswith("monitor.py") for part in command):
            paths = [part.removeprefix(_CONFIG_FLAG) for part in command if part.startswith(_CONFIG_FLAG)]
            try:
                return _worker_types(read_yaml(process.info["cwd"] / Path(paths[0]).expanduser())) if paths else []
            except (InputError, OSError, KeyError, TypeError):
                return None
    return None


def _worker_types(config: dict[str, Any]) -> list[NodeType]:
    """The node types in a cluster launcher's config that may be started as workers."""
    most, types = config.get("max_workers", _UNLIMITED), []
    for name, each in config["available_node_types"].items():
        count = min(each.get("max_workers", 0 if name == config["head_node_type"] else most), most)
        if count:
            types.append(NodeType({"CPU": each["resources"]["CPU"], **each["resources"]}, count))
    return types
