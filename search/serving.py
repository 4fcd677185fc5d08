"""A model folder as an MLflow pyfunc model. It carries this code, and no pickle."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

import model
import search
from model.combine import probability_columns
from model.data.tasks import Task
from model.errors import InputError
from model.predictor import Predictor

_REQUIREMENTS = (
    *("duckdb", "mlflow", "numpy", "pandas", "pyarrow", "pydantic", "python-calamine", "ruamel.yaml"),
    *("safetensors", "tokenizers", "torch", "transformers"),
)


def write_package(folder: Path, tasks: list[Task], package: Path) -> None:
    columns = dict.fromkeys(column for task in tasks for column in task.text)
    inputs = [ColSpec("string", name, required=all(name in task.text for task in tasks)) for name in columns]
    kinds = {"string" if task.classifies else "double" for task in tasks}
    probabilities = dict.fromkeys(name for task in tasks for name in probability_columns(task))
    outputs = [ColSpec(kinds.pop() if len(kinds) == 1 else AnyType(), "prediction")]
    outputs += [ColSpec("double", name, required=len(tasks) == 1) for name in probabilities]
    task_name = ParamSpec("task", "string", tasks[0].name if len(tasks) == 1 else "")
    pyfunc.save_model(
        package,
        loader_module=__name__,
        data_path=str(folder),
        code_paths=[*model.__path__, *search.__path__],
        signature=ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema([task_name])),
        input_example=(pd.DataFrame({name: ["An example text."] for name in tasks[0].text}), {"task": tasks[0].name}),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS],
    )


class _Served:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            frame = self._predictor.predict(model_input, (params or {}).get("task") or None)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return frame.astype(object).where(frame.notna(), None)  # NaN is not JSON


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by name."""
    return _Served(model.load(path))
