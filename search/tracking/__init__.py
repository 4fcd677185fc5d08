"""MLflow: the record of what came of each trial. No code outside this package talks to it."""

import logging
import os

# The client's own retries block for minutes, and can create a run twice. The publisher retries instead.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from search.tracking.address import brief, check_address, without_password
from search.tracking.models import check_registry_name
from search.tracking.results import ScoredTrial, SearchResults, Unreadable, is_damaged
from search.tracking.runs import TrackedSearch
from search.tracking.store import Tracking

__all__ = [
    "ScoredTrial",
    "SearchResults",
    "TrackedSearch",
    "Tracking",
    "Unreadable",
    "brief",
    "check_address",
    "check_registry_name",
    "is_damaged",
    "without_password",
]

for _name in ("mlflow", "alembic"):  # MLflow logs a traceback for errors that it also raises
    logging.getLogger(_name).setLevel(logging.CRITICAL)
