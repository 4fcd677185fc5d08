"""A network namespace that has only loopback."""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", *_UP]


def _works():
    return shutil.which("unshare") and subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0


def _needs(is_there, what):
    """CI skips nothing, so that a missing tool fails the tests which need it."""
    return pytest.mark.skipif(not is_there and os.environ.get("CI") != "true", reason=f"needs {what}")


needs_namespace = _needs(_works(), "Linux network namespaces and iproute2")
needs_strace = _needs(shutil.which("strace"), "strace")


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
