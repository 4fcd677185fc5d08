"""A network namespace that has only loopback."""

import shutil
import subprocess

import pytest

_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", *_UP]


def _works():
    return shutil.which("unshare") and subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0


needs_namespace = pytest.mark.skipif(not _works(), reason="needs Linux network namespaces and iproute2")
