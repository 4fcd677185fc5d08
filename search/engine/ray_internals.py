"""Every use of Ray's private code. Each is here because Ray has no public setting for it.

`pyproject.toml` allows only the versions of Ray that these are tested on, by `tests/search/test_ray_internals.py`.
Tune's modules are imported where they are patched, since that takes a second in which Ray could be starting.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray._private import ray_constants, services, state, utils
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray._private.node import Node
from ray.exceptions import RayActorError, RayTaskError


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Raises `AttributeError` if Ray no longer has the name, so that no patch is lost in silence."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def loopback_address() -> Iterator[None]:
    """Inside, Ray takes loopback as this machine's address, and doesn't look for a route to a public DNS server.

    It reads the variable for this only as it is imported, when it isn't yet known whether a cluster will be joined.
    """
    with _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def only_what_one_machine_needs() -> Iterator[None]:
    """Inside, `ray.init` leaves out three processes that each cost seconds.

    They are the autoscaler, the API server, which asks the clouds' metadata addresses who hosts it, and the full agent,
    which waits for a port that another Ray may hold.
    """
    with (
        _replaced(Node, "start_monitor", lambda node: None),
        _replaced(Node, "start_api_server", lambda node, **options: None),
        _replaced(utils, "get_dashboard_dependency_error", ImportError),  # as in a plain install of Ray
    ):
        yield


@contextmanager
def killing_at_once() -> Iterator[None]:
    """Inside, `ray.shutdown` doesn't give each process a second to answer a SIGTERM, which ours block."""
    original = Node.kill_all_processes

    def kill(node: Node, **options: bool) -> None:
        original(node, check_alive=False, allow_graceful=False, wait=True)

    with _replaced(Node, "kill_all_processes", kill):
        yield


@contextmanager
def tune_worker_variables(variables: dict[str, str]) -> Iterator[None]:
    """Inside, these are the only environment variables that Tune gives its workers.

    With none, a worker can take over a process that Ray has already started.
    """
    from ray.tune.execution import class_cache

    with _replaced(class_cache, "DEFAULT_ENV_VARS", variables), _replaced(class_cache, "ENV_VARS_TO_PROPAGATE", ()):
        yield


@contextmanager
def any_error_as_a_death() -> Iterator[None]:
    """Tune itself ends the whole run on an error of a kind that it doesn't expect, as when Ray kills for memory."""
    from ray.air.execution._internal.actor_manager import RayActorManager

    original = RayActorManager._actor_task_failed

    def handle(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        is_expected = isinstance(exception, RayActorError | RayTaskError)
        original(self, tracked_actor_task, exception if is_expected else RayActorError(error_msg=str(exception)))

    with _replaced(RayActorManager, "_actor_task_failed", handle):
        yield


def forget_token() -> None:
    """Ray keeps the first token that it reads, but the next Ray of this process may have another."""
    AuthenticationTokenLoader.instance().reset_cache()


def container_cores() -> int:
    """The cores that Ray would count by itself: the machine's, or a container's limit."""
    return int(utils.get_num_cpus())


def head_address(address: str) -> str:
    """The `HOST:PORT` that `ray.init(address)` would join. Raises `ConnectionError` or `ValueError` if there's none."""
    if found := services.canonicalize_bootstrap_address(address):
        return str(found)
    raise ValueError("RAY_ADDRESS is `local`, which names no cluster.")


def reported_node_groups() -> list[tuple[dict[str, float], int]] | None:
    """Each node group's resources and most nodes, which is negative for no limit.

    Hosted platforms report these. Ray's own autoscalers don't, and then this returns None.
    """
    if config := state.state.get_cluster_config():
        return [(dict(group.resources), group.max_count) for group in config.node_group_configs]
    return None
