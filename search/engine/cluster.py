"""Starts Ray or joins a cluster, which no other module does, and learns which nodes it has and may add."""

import gc
import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

import psutil
import ray

from model.errors import InputError
from model.hardware import usable_cores
from model.utils.yaml_file import read_yaml
from search.engine import ray_internals, reaper
from search.engine.resources import HEAD_RESOURCE, Cluster, NodeType
from search.utils.errors import SearchError
from search.utils.process_state import Forgiving, keeping_signal_handlers, library_settings
from search.utils.shipped import CODE_FOLDERS

_LONGEST_TEMP_PATH = 30  # a socket's path has 107 bytes, and Ray adds up to 73
# Ray lowers its workers' priority by 15 unless told otherwise, and on a busy machine they then get no CPU.
_NICENESS = "RAY_worker_niceness"
_JOB_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_LAST_PORT = 65535
_WAIT_SECONDS = 8  # to connect, and as long again for an answer
# The head speaks gRPC. So it answers HTTP/2's greeting, which ends in an empty SETTINGS frame, with such a frame.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_FRAME_TYPE = slice(3, 4)
_SETTINGS = b"\x04"
_ADVICE = "Check that the head is running, and that this is the address that `ray start --head` printed."
_ASKING_SECONDS = 60
_CONFIG_FLAG = "--autoscaling-config="
_UNLIMITED = 10_000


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
        own_variables = {_NICENESS: os.environ.setdefault(_NICENESS, "0")}
        if ray.is_initialized():
            with ray_internals.tune_worker_variables(own_variables):
                yield _describe_cluster(autoscaler_node_types())
        elif address in (None, "", "local"):
            with ray_internals.loopback_address(), ray_internals.killing_at_once(), _cleaning_up(scratch, file):
                _start_local(scratch, preload)
                with ray_internals.tune_worker_variables({}):  # a local Ray's processes inherit the driver's
                    yield _describe_cluster([])
        else:
            with _cleaning_up(scratch, file):
                _join(str(address))
                with ray_internals.tune_worker_variables(own_variables):
                    yield _describe_cluster(autoscaler_node_types())


@contextmanager
def _cleaning_up(scratch: Path, log: TextIO) -> Iterator[None]:
    """Afterwards Ray is shut down and `scratch` is deleted, by the reaper if this process is killed."""
    reaping = [sys.executable, "-P", reaper.__file__, str(os.getpid()), str(scratch)]
    with subprocess.Popen(reaping, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True):
        try:
            yield
        finally:
            _shut_down()
            ray_internals.forget_token()


def _shut_down() -> None:
    """Ray ends the whole process if another thread's garbage collection frees one of its handles meanwhile."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


def describe_start(address: str | None) -> str:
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
    # Were Ray's API server to start after all, this file in its home folder keeps it from the metadata addresses.
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # `loopback_address`, for the processes that Ray starts
    if preload:
        os.environ["RAY_preload_python_modules"] = ",".join(preload)  # noqa: SIM112
        # Otherwise those processes may be ended as idle, between Tune's reserving their cores and its using them.
        os.environ["RAY_idle_worker_killing_time_threshold_ms"] = "60000"  # noqa: SIM112
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # else it writes one into the home folder
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())  # packages installed with --user stay in reach
    real_home = os.environ.get("HOME", str(Path.home()))
    os.environ["HOME"] = str(home)
    if len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMP_PATH:
        os.environ.setdefault("RAY_TMPDIR", "/tmp")
    ray_internals.forget_token()  # the program may have run a Ray of its own before
    cores = usable_cores()  # Ray minds a container's limit, but not the cores that Slurm or taskset allow
    # Ray's processes inherit this mask, so a signal to the whole job leaves them up while the trials save.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
    try:
        with keeping_signal_handlers(), ray_internals.only_what_one_machine_needs():
            ray.init(
                "local",
                num_cpus=min(cores, ray_internals.container_cores()),
                include_dashboard=False,
                configure_logging=False,
                object_spilling_directory=str(scratch / "spilled"),
            )
    except Exception as error:  # Ray raises the base class when its start times out
        raise SearchError(f"Ray did not start: {error}\nIf the machine was busy, run the command again.") from error
    finally:
        os.environ["HOME"] = real_home
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address {address}: the search must run on a node of the cluster. Give HOST:PORT or `auto` there, "
            "or send the command with `ray job submit`."
        )
    # If the head dies after it has answered, Ray tries once, and not 20 times of 40 seconds each.
    os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")
    try:
        head = ray_internals.head_address(address)
        require_answer(head)
        with keeping_signal_handlers():
            ray.init(head, runtime_env={"py_modules": list(CODE_FOLDERS)}, configure_logging=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: could not join the cluster. {error}") from error


def require_answer(address: str) -> None:
    """Raise `ConnectionError`, with the reason, unless a Ray head could be what answers at `HOST:PORT`.

    This takes seconds, where `ray.init` takes at least 40 to give up.
    """
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > _LAST_PORT:
        raise ConnectionError(f"{port!r} is not a port. Give HOST:PORT or `auto`.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _WAIT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                _wait_for_hang_up(connection)
                return
            connection.sendall(_GREETING)
            answer = connection.recv(64)
    except TimeoutError as error:
        raise ConnectionError(f"{address} did not answer in {_WAIT_SECONDS} seconds. {_ADVICE}") from error
    except OSError as error:
        raise ConnectionError(f"{address} can't be reached: {error.strerror}. {_ADVICE}") from error
    if answer[_FRAME_TYPE] != _SETTINGS:
        raise ConnectionError(f"What answers at {address} is not a Ray head. {_ADVICE}")


def _wait_for_hang_up(connection: socket.socket) -> None:
    """A head with TLS tells a stranger nothing, but a live one hangs up when the stranger does."""
    connection.shutdown(socket.SHUT_WR)
    connection.recv(64)


def autoscaler_node_types() -> list[NodeType] | None:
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
