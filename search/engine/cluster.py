"""Starts Ray, or joins a cluster. No other module does."""

import gc
import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TextIO, cast

import ray
from ray._private import ray_constants, utils, worker
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray._private.node import Node

from model.errors import InputError
from model.hardware.cores import usable_cores
from search.engine import autoscaler, reaper
from search.engine.resources import Cluster, NodeType
from search.utils.errors import SearchError
from search.utils.process_state import keeping_signal_handlers, library_settings, replaced
from search.utils.shipped import CODE_FOLDERS
from search.utils.streams import Forgiving

_LONGEST_TEMP_PATH = 30  # a socket's path has 107 bytes, and Ray adds up to 73
# Otherwise the preloaded processes may be ended as idle, between Tune's reserving their cores and its using them.
_KEEP_IDLE = {"idle_worker_killing_time_threshold_ms": 60_000}
_JOB_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def ray_session(address: str | None, log: Path, scratch: Path, preload: Sequence[str] = ()) -> Iterator[Cluster]:
    """Ray, for as long as the block lasts. One that the program had already started is used, and left running.

    Inside, whatever Ray or its libraries print goes to `log`. `scratch` is deleted even if the driver is killed.
    A Ray that this starts has a process for each core import the modules of `preload` at once, ready to be a worker.
    """
    with (
        library_settings(),
        log.open("a", encoding="utf-8", buffering=1) as opened,
        _logging_to(file := cast(TextIO, Forgiving(opened))),
    ):
        if ray.is_initialized():
            yield _describe_cluster(autoscaler.node_types())
            return
        reaping = [sys.executable, "-P", reaper.__file__, str(os.getpid()), str(scratch)]
        with subprocess.Popen(reaping, stdin=subprocess.PIPE, stdout=file, stderr=file, start_new_session=True):
            may_cluster, is_local = ray_constants.ENABLE_RAY_CLUSTER, address in (None, "", "local")
            try:
                if is_local:
                    _start_local(scratch, preload)
                else:
                    _join(str(address))
                with _reusing_first_processes() if is_local and preload else nullcontext():
                    yield _describe_cluster([] if is_local else autoscaler.node_types())
            finally:
                _shut_down()
                ray_constants.ENABLE_RAY_CLUSTER = may_cluster
                AuthenticationTokenLoader.instance().reset_cache()  # the next Ray of this process has another token


def _shut_down() -> None:
    """Ray ends the whole process if another thread's garbage collection frees one of its handles meanwhile."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


def starting_note(address: str | None) -> str:
    """What `ray_session` is about to do."""
    if ray.is_initialized():
        return "Using the Ray that this program has started."
    return f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine."


def _describe_cluster(node_types: list[NodeType] | None) -> Cluster:
    return Cluster([node["Resources"] for node in ray.nodes() if node["Alive"]], node_types)


@contextmanager
def _logging_to(file: TextIO) -> Iterator[None]:
    handler = logging.StreamHandler(file)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    before = {logger: logger.handlers for logger in map(logging.getLogger, ("ray", "ray.tune"))}
    for logger in before:
        logger.handlers = [handler]
    try:
        with redirect_stdout(file), redirect_stderr(file):
            yield
    finally:
        for logger, handlers in before.items():
            logger.handlers = handlers


def _start_local(scratch: Path, preload: Sequence[str]) -> None:
    """Start a Ray that contacts nothing beyond loopback."""
    # Ray asks the clouds' metadata addresses who hosts it, unless it finds this file in its home folder.
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Without this, it finds its own address by a route to a public DNS server, and listens there.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # else it writes one into the home folder
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())  # packages installed with --user stay in reach
    real_home = os.environ.get("HOME", str(Path.home()))
    os.environ["HOME"] = str(home)
    if len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMP_PATH:
        os.environ.setdefault("RAY_TMPDIR", "/tmp")
    AuthenticationTokenLoader.instance().reset_cache()  # the program may have run a Ray of its own before
    cores = usable_cores()  # Ray minds a container's limit, but not the cores that Slurm or taskset allow
    # Ray's processes inherit this mask, so a signal to the whole job leaves them up while the trials save.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
    try:
        with keeping_signal_handlers(), _only_what_one_machine_needs():
            ray.init(
                "local",
                num_cpus=min(cores, int(utils.get_num_cpus())),
                include_dashboard=False,
                configure_logging=False,
                object_spilling_directory=str(scratch / "spilled"),
                _system_config={"preload_python_modules": list(preload)} | (_KEEP_IDLE if preload else {}),
            )
        node = worker.global_worker.node
        kill = partial(node.kill_all_processes, check_alive=False, allow_graceful=False, wait=True)
        node.kill_all_processes = lambda **gently: kill()  # they would not hear a SIGTERM
    except Exception as error:  # Ray raises the base class when its start times out
        raise SearchError(f"Ray did not start: {error}\nIf the machine was busy, run the command again.") from error
    finally:
        os.environ["HOME"] = real_home
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _only_what_one_machine_needs() -> Iterator[None]:
    """`ray.init` has no options for these, and each costs seconds.

    It would start an autoscaler, an API server, and a full agent that waits for a port which another Ray may hold.
    """
    with (
        replaced(Node, "start_monitor", lambda node: None),
        replaced(Node, "start_api_server", lambda node, **options: None),
        replaced(utils, "get_dashboard_dependency_error", ImportError),  # as in a plain install of Ray
    ):
        yield


@contextmanager
def _reusing_first_processes() -> Iterator[None]:
    """Ray starts new processes for actors that have variables of their own. A local Ray's inherit the driver's."""
    from ray.tune.execution import class_cache  # not before Ray has started, as it takes a second

    with replaced(class_cache, "DEFAULT_ENV_VARS", {}), replaced(class_cache, "ENV_VARS_TO_PROPAGATE", ()):
        yield


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address {address}: the search must run on a node of the cluster. Give HOST:PORT or `auto` there, "
            "or send the command with `ray job submit`."
        )
    try:
        with keeping_signal_handlers():
            ray.init(address, runtime_env={"py_modules": list(CODE_FOLDERS)}, configure_logging=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: could not join the cluster. {error}") from error
