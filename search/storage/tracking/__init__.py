"""MLflow: the record of what came of each trial. No code outside this package talks to it."""

from search.storage.tracking.address import brief, check_address, is_server, without_password
from search.storage.tracking.artifacts import Unreadable, is_damaged
from search.storage.tracking.models import check_registry_name
from search.storage.tracking.results import SearchResults
from search.storage.tracking.runs import TrackedSearch
from search.storage.tracking.store import Tracking, mlflow_settings

__all__ = [
    "SearchResults",
    "TrackedSearch",
    "Tracking",
    "Unreadable",
    "brief",
    "check_address",
    "check_registry_name",
    "is_damaged",
    "is_server",
    "mlflow_settings",
    "without_password",
]
