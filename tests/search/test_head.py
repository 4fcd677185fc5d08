"""`--address` at a head that is not there. `test_cluster.py` joins one that is."""

import json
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
import json, os, socket, sys, threading
from search.engine import cluster

def serve(port, kind):
    with port.accept()[0] as connection:
        connection.recv(1024)
        connection.sendall(b"HTTP/1.1 400 Bad Request" if kind == "web server" else b"")

for number, (kind, tls, _) in enumerate(json.loads(sys.argv[1]), 6379):
    os.environ["RAY_USE_TLS"] = tls
    port = socket.socket()
    port.bind(("127.0.0.1", number))
    if kind != "closed":
        port.listen()
    if kind in ("web server", "hangs up"):
        threading.Thread(target=serve, args=(port, kind)).start()
    if kind == "silent":
        cluster._WAIT_SECONDS = 0.1
    try:
        cluster.require_answer(f"127.0.0.1:{number + 2**16 if kind == 'port too high' else number}")
        print("accepted")
    except ConnectionError as error:
        print(error)
"""
PORTS = [
    ("closed", "0", "127.0.0.1:6379 can't be reached: Connection refused."),
    ("port too high", "0", "'71916' is not a port"),  # the resolver would wrap it round to 6380
    ("web server", "0", "is not a Ray head"),
    ("hangs up", "0", "is not a Ray head"),
    ("hangs up", "1", "accepted"),
    ("silent", "1", "did not answer"),
]

pytestmark = needs_namespace


def test_a_port_is_judged_by_its_answer():
    command = [*LOOPBACK_ONLY, sys.executable, "-c", ASKING, json.dumps(PORTS)]
    answers = subprocess.check_output(command, env=environment(), text=True, timeout=60).splitlines()
    for (kind, _, message), answer in zip(PORTS, answers, strict=True):
        assert message in answer, kind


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
