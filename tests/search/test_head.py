"""`--address` at a head that is not there. `test_cluster.py` joins one that is."""

import subprocess
import sys

import pytest

from tests.commands import environment, run, write_space
from tests.namespace import LOOPBACK_ONLY, needs_namespace, shared_namespace

# It accepts connections, as the kernel does for a frozen head, until its standard input closes.
SILENT = "import socket; server = socket.create_server(('127.0.0.2', 6379)); print(flush=True); open(0).read()"
# `auto` would also find the Ray of another test, by its processes.
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
ASKING = """
import socket, sys, threading
from search.engine import cluster

def serve():
    with port.accept()[0] as connection:
        connection.recv(1024)
        connection.sendall(b"HTTP/1.1 400 Bad Request" if kind == "web server" else b"")

kind = sys.argv[1]
port = socket.socket()
port.bind(("127.0.0.1", 6379))
if kind != "closed":
    port.listen()
if kind in ("web server", "hangs up"):
    threading.Thread(target=serve).start()
if kind == "silent":
    cluster._WAIT_SECONDS = 0.1
try:
    cluster.require_answer("127.0.0.1:71915" if kind == "port too high" else "127.0.0.1:6379")
    print("accepted")
except ConnectionError as error:
    print(error)
"""

pytestmark = needs_namespace


@pytest.mark.parametrize(
    ("kind", "tls", "message"),
    [
        ("closed", "0", "127.0.0.1:6379 can't be reached: Connection refused."),
        ("port too high", "0", "'71915' is not a port"),  # the resolver would wrap it round to 6379
        ("web server", "0", "is not a Ray head"),
        ("hangs up", "0", "is not a Ray head"),
        ("hangs up", "1", "accepted"),
        ("silent", "1", "did not answer"),
    ],
)
def test_a_port_is_judged_by_its_answer(kind, tls, message):
    command = [*LOOPBACK_ONLY, sys.executable, "-c", ASKING, kind]
    assert message in subprocess.check_output(command, env=environment(RAY_USE_TLS=tls), text=True, timeout=60)


@pytest.mark.slow
def test_auto_with_the_address_file_of_a_frozen_head_is_bad_input(folder, encoder, tmp_path):
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray/ray_current_cluster").write_text("127.0.0.2:6379")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with shared_namespace() as inside, subprocess.Popen([*inside, sys.executable, "-c", SILENT], **pipes) as server:
        server.stdout.readline()
        options = {"cwd": folder, "prefix": [*inside, *OWN_PROCESSES], "RAY_TMPDIR": str(tmp_path)}
        printed = run("run", write_space(folder, encoder), "--address", "auto", code=2, **options).stderr
    assert "--address auto: could not join the cluster. 127.0.0.2:6379 did not answer in 8 seconds." in printed
