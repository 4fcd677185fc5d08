"""What a score depends on besides the configuration and the data. Each key is the name of an MLflow tag."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata

import torch

from model.version import __version__

GIT_COMMIT = "mlflow.source.git.commit"
GIT_DIRTY = "mlflow.source.git.dirty"
HARDWARE = "trial.hardware"
_PACKAGES = "torch", "transformers", "tokenizers", "numpy", "scipy", "scikit-learn", "ray", "optuna", "mlflow"


@cache
def describe_machine(device: str) -> dict[str, str]:
    """The hardware behind a device, and the versions that this process has."""
    if device == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{torch.cpu.get_capabilities()['cpu_name']} ({torch.backends.cpu.get_cpu_capability()})"
    facts = {HARDWARE: hardware, "version.python": platform.python_version(), "version.minbert-search": __version__}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # a cluster's worker needs only some of them
            facts[f"version.{package}"] = metadata.version(package)
    return facts


def describe_checkout() -> dict[str, str]:
    """The working folder's git commit, and whether a tracked file differs from it. Empty if there is no commit."""
    git = ["git", "--no-optional-locks"]
    try:
        commit = subprocess.run([*git, "rev-parse", "HEAD"], capture_output=True, check=True).stdout
        changed = subprocess.run([*git, "status", "--porcelain", "-uno"], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {GIT_COMMIT: commit.decode().strip(), GIT_DIRTY: "true" if changed else "false"}
