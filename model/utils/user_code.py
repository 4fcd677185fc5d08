"""Remembers which metrics, losses, poolings and heads came from the user. `model.register` adds them."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model.errors import InputError

HOW_TO_ADD = "One of your own must be imported first: see docs/extending.md."

Requirement = Mapping[str, str]
"""How a stored model or search names a component that it needs: by its `key`, `name` and `module`."""


@dataclass(frozen=True)
class Component:
    key: str
    """The key of a space or a tasks file that chooses it, such as `pooling`."""
    name: str
    module: str
    """The module that registered it."""
    entry: Any
    """What the key's table of names holds for it."""


REGISTERED: dict[tuple[str, str], Component] = {}
"""By key and name."""


def requirements(choices: Iterable[tuple[str, object]]) -> list[Requirement]:
    """The user's components among these keys and values, in a form to store."""
    found = (REGISTERED.get((key, value)) for key, value in choices if isinstance(value, str))
    distinct = {(component.key, component.name): component.module for component in found if component}
    return [{"key": key, "name": name, "module": module} for (key, name), module in distinct.items()]


def require(needed: Iterable[Requirement], user: str) -> None:
    """Refuse to go on unless each component is registered. It imports nothing. `user` is as "The model in x"."""
    for requirement in needed:
        key, name, module = (requirement[field] for field in ("key", "name", "module"))
        if (key, name) not in REGISTERED:
            origin = "a script or a notebook" if module == "__main__" else f"the module {module}"
            raise InputError(
                f"{user} needs the {key} {name!r}, which {origin} registered. Run that code first: "
                "import it in Python, or give a command `--import FILE.py`."
            )


def import_code(name: str) -> None:
    """Import what the user asked for by name: a `.py` file, or a module on Python's path or in the working folder."""
    file = Path(name).expanduser().absolute() if name.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{name} can't be imported: there is no file {file}.")
    folder = str(file.parent if file else Path.cwd())
    sys.path.insert(0, folder)  # as for a script, so that it finds the modules beside it
    try:
        module = importlib.import_module(file.stem if file else name)
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"{name} can't be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if file and not file.samefile(module.__file__ or folder):
        raise InputError(
            f"{name} can't be imported, as Python already has a module called {file.stem}. Rename the file."
        )
