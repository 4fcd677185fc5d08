"""How many CPU cores this process may use."""

import os
import sys


def usable_cores() -> int:
    """Under `taskset`, Slurm or a container's CPU set, that is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
