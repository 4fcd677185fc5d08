"""Validates MLflow tracking addresses without connecting to them, and hides their passwords in messages."""

import os
import re
from importlib.metadata import entry_points
from urllib.parse import urlsplit

from mlflow.store.db.db_types import DATABASE_ENGINES
from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError

from model.errors import InputError

_VARIABLE = "MLFLOW_TRACKING_URI"
_SERVERS = ("http", "https")
_UNITY_CATALOG = "Unity Catalog is a registry of models, and takes no experiments or runs."
_UNSUPPORTED = {
    "databricks": "Databricks is not supported. It wants workspace paths as experiment names, "
    "and can't delete the weights of trials that fall behind.",
    "databricks-uc": f"Databricks is not supported. {_UNITY_CATALOG}",
    "uc": _UNITY_CATALOG,
    "arn": "SageMaker is not supported. It takes only requests signed by its own MLflow plugin, "
    "and searches have not been tested against it.",
    "azureml": "Azure Machine Learning is not supported. Its MLflow plugin needs an older MLflow than this package, "
    "and can't delete the weights of trials that fall behind.",
}
_MALFORMED = "its host and port can't be read. In a password, write @ as %40, / as %2F, # as %23 and ? as %3F."
_ACCOUNT = re.compile(r"(://|^)[^/:]*(?::(?!//).*)?@")
_SECRET_OPTION = re.compile(r"([?&;][\w\-]*(?:password|passwd|pwd|token|secret|odbc_connect)[\w\-]*=)[^&\s]+", re.I)


def check_address(uri: str | None) -> str | None:
    """Refuse an address that no search can use. It opens no file and no connection.

    Returns the address in force: `uri`, or else $MLFLOW_TRACKING_URI, or else None for the default store.
    """
    given = uri or os.environ.get(_VARIABLE) or None
    if given and (problem := _problem(given)):
        source, undo = ("--tracking-uri ", "leave the flag out") if uri else (f"{_VARIABLE}=", "unset the variable")
        raise InputError(
            f"{source}{without_password(given)}: {problem}\nGive an MLflow server, as http://HOST:5000, "
            f"or a database, as sqlite:///FILE.db, or {undo} to use ./mlflow.db."
        )
    return given


def is_server(uri: str) -> bool:
    """Whether the address is that of an MLflow server, as opposed to a database."""
    return _scheme(uri) in _SERVERS


def without_password(address: str) -> str:
    """The address without its user, password and secret options, even if the password is not percent-encoded.

    >>> without_password("postgresql://ada:p@ss/word@db/mlflow?sslpassword=other")
    'postgresql://db/mlflow?sslpassword=***'
    >>> without_password("sqlite:////home/ada@work/mlflow.db")
    'sqlite:////home/ada@work/mlflow.db'
    """
    return _SECRET_OPTION.sub(r"\1***", _ACCOUNT.sub(r"\1", address))


def brief(error: Exception, limit: int = 200) -> str:
    """An error's message on one line of at most `limit` characters, with the passwords taken out of any address."""
    words = (without_password(word) if "://" in word else word for word in str(error).split())
    return " ".join(words)[:limit] or type(error).__name__


def _scheme(uri: str) -> str:
    """The address's scheme without any driver: `postgresql` for `postgresql+psycopg://`. A bare `databricks` is one."""
    return re.split(r"[:+]", uri.strip(), maxsplit=1)[0].lower()


def _problem(uri: str) -> str | None:
    """Why a search can't use this address, or None if it can."""
    scheme = _scheme(uri)
    if scheme in _UNSUPPORTED:
        return _UNSUPPORTED[scheme]
    if scheme == "file" or ":" not in uri:
        return "MLflow no longer keeps records in a plain folder."
    if scheme in _SERVERS or scheme in DATABASE_ENGINES:
        return None if _is_well_formed(uri) else _MALFORMED
    if entry_points(group="mlflow.tracking_store", name=uri.partition(":")[0].lower()):
        return None
    return "MLflow knows no store of this kind."


def _is_well_formed(uri: str) -> bool:
    """Whether the host and port parse. If they don't, later errors could quote pieces of the password."""
    try:
        if is_server(uri):
            parts = urlsplit(uri)
            return bool(parts.hostname) and parts.port != 0
        return "@" not in (make_url(uri).host or "")
    except (ValueError, ArgumentError):
        return False
