"""Carries the user's own components to workers, which may be on nodes that lack the user's files."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from ray import cloudpickle

from model import register
from model.errors import InputError
from model.utils.user_code import REGISTERED, Requirement


def pack_components(needed: Iterable[Requirement]) -> bytes:
    """The components with their code, and that of the user's modules beside them. Installed libraries go by name."""
    components = [REGISTERED[need["key"], need["name"]] for need in needed]
    homes = {_home(component.module) for component in components}
    sent_already = cloudpickle.cloudpickle.list_registry_pickle_by_value()
    modules = {module for module in list(sys.modules.values()) if _is_users(module, homes)}
    modules = {module for module in modules if module.__name__ not in sent_already}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(components))
    except Exception as error:  # each kind of object refuses in its own way
        names = ", ".join(repr(component.name) for component in components)
        raise InputError(
            f"{names} can't be sent to the workers: {error}. Use no open file, lock or connection in it."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def install_components(packed: bytes) -> None:
    """On a worker. `packed` comes from the driver of the same search, and is never stored."""
    register.install(cloudpickle.loads(packed))


def _home(module: str) -> Path:
    """The folder that holds the module's top-level package, or a notebook's working folder."""
    top = sys.modules.get(module.partition(".")[0])
    if places := list(getattr(top, "__path__", ())):
        return Path(places[0]).absolute().parent
    file = getattr(top, "__file__", None)
    return Path(file).absolute().parent if file else Path.cwd()


def _is_users(module: object, homes: set[Path]) -> bool:
    # `vars`, because a library's lazy module would answer `getattr` by importing.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(file, str) or not file.endswith(".py") or sys.modules.get(vars(module)["__name__"]) is not module:
        return False
    path = Path(file).absolute()
    top = vars(module)["__name__"].partition(".")[0]
    is_installed = {"site-packages", "dist-packages"} & set(path.parts) or top in sys.stdlib_module_names
    return not is_installed and top not in ("model", "search") and any(map(path.is_relative_to, homes))
