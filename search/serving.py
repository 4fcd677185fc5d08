"""What MLflow runs to serve a logged model. Stored models name this module, so it can't move."""

import os
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from pandas.api.types import is_list_like

import model
from model.cells import as_cell
from model.data.io.options import MAX_CELL
from model.errors import InputError
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel
from model.utils.user_code import import_code
from search.results.package import IMPORTS_VARIABLE


class _Served:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            task = self._predictor.task((params or {}).get("task") or None)
            _check_texts(model_input, task)
            frame = self._predictor.predict(model_input, task.name)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        if task.column_types["prediction"] == "string":  # as the signature has it, whatever the task's `label_type`
            frame["prediction"] = frame["prediction"].astype("str")
        return frame.astype(object).where(frame.notna(), None)  # NaN is not JSON


def _check_texts(request: pd.DataFrame, task: Task) -> None:
    """MLflow lets any JSON value, of any length, through a string column."""
    for column in request.columns.intersection(task.text_columns(request.__contains__)):
        for row, cell in enumerate(request[column], 1):
            is_tokens = isinstance(task, WordLevel) and is_list_like(cell) and not isinstance(cell, dict)
            if any(map(is_list_like, cell if is_tokens else [cell])):
                wanted = "a text or a list of tokens" if isinstance(task, WordLevel) else "a text"
                raise InputError(f"Row {row}: {column!r} must be {wanted}.")
            if len(as_cell(cell)) > MAX_CELL:
                raise InputError(f"Row {row}: {column!r} is longer than {MAX_CELL:,} characters.")


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by name."""
    for name in filter(None, os.environ.get(IMPORTS_VARIABLE, "").split(os.pathsep)):
        import_code(name)
    return _Served(model.load(path))
