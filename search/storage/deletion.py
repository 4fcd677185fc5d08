"""Deletes a search from its folder and from MLflow."""

from model.errors import InputError
from model.utils.files import remove
from search.storage.folder import SearchFolder
from search.storage.tracking import Tracking, mlflow_settings


def delete_search(folder: SearchFolder, tracking_uri: str | None) -> str | None:
    """MLflow goes first, so that a failure there leaves the search whole. Returns where any artifacts remain."""
    if folder.is_running:
        raise InputError(f"The search {folder.name!r} is running. Stop it with Ctrl-C first.")
    remains = None
    with folder.locked(), mlflow_settings():
        if folder.published.exists():
            tracking = Tracking(tracking_uri, create=False)
            remains = tracking.delete_search(folder.name, folder.manifest["id"], folder.path)
        remove(folder.path)
    return remains
