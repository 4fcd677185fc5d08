"""Deletes a search from its folder and from MLflow."""

from contextlib import suppress

from model.errors import InputError
from model.utils.files import remove
from search.storage.folder import SearchFolder
from search.storage.tracking import Tracking, check_address, mlflow_settings
from search.storage.tracking.store import DEFAULT_DATABASE


def delete_search(folder: SearchFolder, tracking_uri: str | None) -> bool:
    """Returns whether MLflow had the search. MLflow goes first, so that a failure there leaves the search whole."""
    if folder.is_running:
        raise InputError(f"The search {folder.name!r} is running. Stop it with Ctrl-C first.")
    with folder.locked(), mlflow_settings():
        search_id, had_runs = None, False
        with suppress(InputError):  # a damaged search can be deleted too
            search_id = folder.manifest.get("id")
        if search_id and (check_address(tracking_uri) or DEFAULT_DATABASE.exists()):
            had_runs = Tracking(tracking_uri, create=False).delete_search(folder.name, search_id)
        remove(folder.path)
    return had_runs
