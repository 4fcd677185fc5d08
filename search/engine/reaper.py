"""Clears up after a local Ray once its driver has gone, however it went.

After a `kill -9`, Ray's agents would wait for their dead server for a minute or more. This runs as a script, with the
driver's id and scratch folder as arguments, until the driver's end of its standard input closes.
"""

import shutil
import sys
import threading
from contextlib import suppress

import psutil

_SERVERS = ("raylet", "gcs_server")


def _ray_processes(driver: psutil.Process) -> set[psutil.Process]:
    found = set()
    with suppress(psutil.NoSuchProcess):
        for child in driver.children():
            if child.name() in _SERVERS:
                found |= {child, *child.children(recursive=True)}
    return found


def reap(driver: psutil.Process, scratch: str) -> None:
    waiting = threading.Thread(target=sys.stdin.read)
    waiting.start()
    seen: set[psutil.Process] = set()
    while waiting.is_alive():  # once the driver is dead, nothing says which processes were its own
        seen = {process for process in seen if process.is_running()} | _ray_processes(driver)
        waiting.join(1.0)
    for process in seen:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    reap(psutil.Process(int(sys.argv[1])), sys.argv[2])
