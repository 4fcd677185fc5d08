"""Learns which nodes a cluster's autoscaler can add."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from model.errors import InputError
from model.utils.yaml_file import read_yaml
from search.engine import ray_internals
from search.engine.resources import HEAD_RESOURCE, NodeType

_ASKING_SECONDS = 60
_CONFIG_FLAG = "--autoscaling-config="
_UNLIMITED = 10_000


def node_types() -> list[NodeType] | None:
    """The kinds of worker node that the connected cluster may add. The list is empty if it has no autoscaler.

    Returns None if that can't be read, as on KubeRay, whose autoscaler runs outside Ray's head.
    """
    if (groups := ray_internals.reported_node_groups()) is not None:
        return [NodeType(resources, most if most > 0 else _UNLIMITED) for resources, most in groups if most]
    here = ray.get_runtime_context().get_node_id()
    if any(node["NodeID"] == here and HEAD_RESOURCE in node["Resources"] for node in ray.nodes()):
        return _read_on_head()
    on_head = ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(_read_on_head)
    with suppress(ray.exceptions.RayError):
        return ray.get(on_head.remote(), timeout=_ASKING_SECONDS)
    return None


def _read_on_head() -> list[NodeType] | None:
    """Read the node types from the config file named on the command line of Ray's monitor. Runs on the head node."""
    context = ray.get_runtime_context()
    this_cluster = f"--logs-dir={Path(context.get_temp_dir(), context.get_session_name(), 'logs')}"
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
    most = config.get("max_workers", _UNLIMITED)
    types = []
    for name, node_type in config["available_node_types"].items():
        count = min(node_type.get("max_workers", 0 if name == config["head_node_type"] else most), most)
        if count:
            types.append(NodeType({"CPU": node_type["resources"]["CPU"], **node_type["resources"]}, count))
    return types
