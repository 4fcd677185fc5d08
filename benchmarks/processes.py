"""Starts and kills the processes of a check."""

import subprocess
import sys
from contextlib import suppress

import psutil

MLFLOW_SERVER = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", "1", "--port"]
SERVER_VARIABLES = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def descendants(process: subprocess.Popen) -> list[psutil.Process]:
    return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []


def kill_tree(process: subprocess.Popen) -> None:
    children = descendants(process)
    process.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.wait()


def alive(processes: list[psutil.Process]) -> list[psutil.Process]:
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def trial_workers(driver: subprocess.Popen) -> list[psutil.Process]:
    found = []
    for process in descendants(driver):
        with suppress(psutil.NoSuchProcess):
            found += [process] if "ray::ResourceTrainable" in " ".join(process.cmdline()) else []
    return found
