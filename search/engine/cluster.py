"""Starts Ray, or joins a cluster. No other module does."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TextIO, cast

import ray
from ray._private import ray_constants, worker
from ray._private.utils import get_num_cpus

import model
import search
from model.cores import usable_cores
from model.errors import InputError
from search.cli import SearchError
from search.engine import autoscaler, reaper
from search.engine.resources import Cluster
from search.interrupts import SIGNALS
from search.streams import Forgiving

_LONGEST_TEMP_PATH = 30  # a socket's path has 107 bytes, and Ray adds up to 73


@contextmanager
def ray_session(address: str | None, log: Path, scratch: Path) -> Iterator[Cluster]:
    """Inside, whatever Ray or its libraries print goes to `log`. Afterwards, `scratch` is deleted."""
    with (
        log.open("a", encoding="utf-8", buffering=1) as opened,
        redirect_stdout(file := cast(TextIO, Forgiving(opened))),
        redirect_stderr(file),
        subprocess.Popen(
            [sys.executable, "-P", reaper.__file__, str(os.getpid()), scratch],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,
        ),
    ):
        handler = logging.StreamHandler(file)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for name in ("ray", "ray.tune"):
            logging.getLogger(name).handlers = [handler]
        try:
            if address and address != "local":
                _join(address)
                node_types = autoscaler.node_types()
            else:
                _start_local(scratch)
                node_types = []
            yield Cluster([node["Resources"] for node in ray.nodes() if node["Alive"]], node_types)
        finally:
            ray.shutdown()
            for name in ("ray", "ray.tune"):
                logging.getLogger(name).handlers = [logging.NullHandler()]


def _start_local(scratch: Path) -> None:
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
    cores = usable_cores()  # Ray minds a container's limit, but not the cores that Slurm or taskset allow
    # Ray's processes inherit this mask, so a signal to the whole job leaves them up while the trials save.
    mask, on_sigterm = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS), signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            "local",
            num_cpus=min(cores, int(get_num_cpus())),
            include_dashboard=False,
            configure_logging=False,
            object_spilling_directory=str(scratch / "spilled"),
        )
        node = worker.global_worker.node
        kill = partial(node.kill_all_processes, check_alive=False, allow_graceful=False, wait=True)
        node.kill_all_processes = lambda **gently: kill()  # they would not hear a SIGTERM
    except Exception as error:  # Ray raises the base class when its start times out
        raise SearchError(f"Ray did not start: {error}\nIf the machine was busy, run the command again.") from error
    finally:
        os.environ["HOME"] = real_home
        signal.signal(signal.SIGTERM, on_sigterm)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address {address}: the search must run on a node of the cluster. Give HOST:PORT or `auto` there, "
            "or send the command with `ray job submit`."
        )
    packages = [*model.__path__, *search.__path__]
    try:
        ray.init(address, runtime_env={"py_modules": packages}, configure_logging=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: could not join the cluster. {error}") from error
