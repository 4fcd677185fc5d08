"""A network namespace that has only loopback."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", *_UP]


def _works():
    return shutil.which("unshare") and subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0


needs_namespace = pytest.mark.skipif(not _works(), reason="needs Linux network namespaces and iproute2")


@contextmanager
def shared_namespace():
    """Yields the prefix that runs a command inside one namespace, the same for all."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*LOOPBACK_ONLY, "sh", "-c", "echo ready; cat"], **pipes) as holder:
        holder.stdout.readline()
        yield ["nsenter", "--target", str(holder.pid), "--user", "--net", "--preserve-credentials"]


def hiding(*folders):
    """The prefix that runs a command for which these folders are empty."""
    mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(folder))} && " for folder in folders)
    return ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh"]
