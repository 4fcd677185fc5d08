"""What MLflow runs to serve a logged model. Stored models name this module, so it can't move."""

import os
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

import model
from model.errors import InputError
from model.predictor import Predictor
from model.utils.user_code import import_code
from search.results.package import IMPORTS_VARIABLE


class _Served:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            task = self._predictor.task((params or {}).get("task") or None)
            frame = self._predictor.predict(model_input, task.name)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        if task.labels_are_names:  # as the signature has it, whatever the task's `label_type`
            frame["prediction"] = frame["prediction"].astype("str")
        return frame.astype(object).where(frame.notna(), None)  # NaN is not JSON


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by name."""
    for name in filter(None, os.environ.get(IMPORTS_VARIABLE, "").split(os.pathsep)):
        import_code(name)
    return _Served(model.load(path))
