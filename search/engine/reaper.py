"""Kills a local Ray's processes and deletes the scratch folder once the driver has gone, even after a `kill -9`.

Ray's agents would otherwise wait for their dead server for a minute or more. This runs as a script, with the driver's
process id and the scratch folder as arguments. It acts when its standard input, a pipe from the driver, closes.
"""

import shutil
import sys
import threading
from contextlib import suppress

import psutil

_SERVERS = ("raylet", "gcs_server")


def _ray_processes(driver: psutil.Process) -> set[psutil.Process]:
    """The Ray servers that the driver started, with all their descendants."""
    found = set()
    with suppress(psutil.NoSuchProcess):
        for child in driver.children():
            if child.name() in _SERVERS:
                found |= {child, *child.children(recursive=True)}
    return found


def reap(driver: psutil.Process, scratch: str) -> None:
    """Track the driver's Ray processes until standard input closes, then kill them and delete `scratch`."""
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
