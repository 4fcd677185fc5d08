"""Hyperparameter search for multi-task BERT. `tune` runs a search, and `load` opens an earlier one."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from search.utils.errors import SearchError

if TYPE_CHECKING:
    from search.api import load, tune

__all__ = ["SearchError", "load", "tune"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, once the path below is in order."""
    if name in __all__:
        return getattr(import_module("search.api"), name)
    raise AttributeError(f"module 'search' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _hides_our_model(folder: str) -> bool:
    """Whether `import model` would find someone else's code there."""
    is_ours = os.access(Path(folder, "model", "bundle.py"), os.F_OK)
    return not is_ours and any(os.access(Path(folder, name), os.F_OK) for name in ("model.py", "model/__init__.py"))


# `python -m` and Ray's workers look in the working folder first, and many projects have a model.py of their own.
sys.path.sort(key=_hides_our_model)
