"""Cores, devices, number formats and running out of memory. Counting cores needs no PyTorch, so it is here."""

import os
import sys


def usable_cores() -> int:
    """The number of cores available, which `taskset`, Slurm or a container's CPU set may limit."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
