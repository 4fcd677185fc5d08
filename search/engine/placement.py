"""Each worker's reservation of CPUs and GPUs: a Ray placement group that is named after the worker.

Through it the driver can see and end a worker that has never answered, and so has given it no handle.
"""

from collections.abc import Collection
from contextlib import suppress

import ray
from ray.tune import PlacementGroupFactory

from search.engine.resources import TrialResources


def request(tune_id: str, per_trial: TrialResources, avoided_nodes: Collection[str]) -> PlacementGroupFactory:
    """The reservation for a new worker, on any node but those of these ids."""
    bundle = {"CPU": per_trial.cpus, "GPU": per_trial.gpus}
    selectors = [{"ray.io/node-id": f"!in({','.join(avoided_nodes)})"}] if avoided_nodes else None
    return PlacementGroupFactory([bundle], name=_name(tune_id), bundle_label_selector=selectors)


def placed(tune_ids: Collection[str]) -> dict[str, str]:
    """The node of each of these workers that has a place. The others wait for one, which may rightly take long."""
    if not tune_ids:
        return {}
    groups = ray.util.placement_group_table().values()
    nodes = {group["name"]: group["bundles_to_node_id"][0] for group in groups if group["state"] == "CREATED"}
    return {tune_id: nodes[_name(tune_id)] for tune_id in tune_ids if _name(tune_id) in nodes}


def evict(tune_id: str) -> None:
    """Free the worker's place. Ray kills its process, even a stopped one, and Tune then reports its death."""
    with suppress(ValueError):  # it has died meanwhile
        ray.util.remove_placement_group(ray.util.get_placement_group(_name(tune_id)))


def _name(tune_id: str) -> str:
    return f"worker-{tune_id}"
