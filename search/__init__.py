"""Hyperparameter search over the `model` package's trainer."""

import os
import sys
from pathlib import Path

# These libraries read their switches on import, and report home unless told not to.
for _name, _value in {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)


def _hides_our_model(folder: str) -> bool:
    """Whether `import model` would find someone else's code there."""
    is_ours = os.access(Path(folder, "model", "bundle.py"), os.F_OK)
    return not is_ours and any(os.access(Path(folder, name), os.F_OK) for name in ("model.py", "model/__init__.py"))


# `python -m` and Ray's workers look in the working folder first, and many projects have a model.py of their own.
sys.path.sort(key=_hides_our_model)
