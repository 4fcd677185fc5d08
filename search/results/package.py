"""Packages a model folder as an MLflow pyfunc model. It carries this package's code, and no pickle."""

from importlib.metadata import version
from pathlib import Path

import pandas as pd
from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from model.tasks import Task
from search.utils.shipped import CODE_FOLDERS

IMPORTS_VARIABLE = "MINBERT_IMPORTS"
"""Names the user's code for a served model, as `--import` does for a command."""
_REQUIREMENTS = (
    *("duckdb", "mlflow", "numpy", "pandas", "pyarrow", "pydantic", "python-calamine", "ruamel.yaml"),
    *("safetensors", "tokenizers", "torch", "transformers"),
)


def write_package(folder: Path, tasks: list[Task], package: Path) -> None:
    columns = dict.fromkeys(column for task in tasks for column in task.text)
    # A tagging task reads either name. MLflow lets a list of tokens through a string column, and reads no CSV for a
    # model that has a column of any other type.
    tagged = [name for task in tasks if task.per_word for name in (*task.text, "tokens", "text")]
    inputs = [
        ColSpec("string", name, required=not tagged and all(task.text == [name] for task in tasks))
        for name in dict.fromkeys([*columns, *tagged])
    ]
    kinds = {task.prediction_type for task in tasks}
    probabilities = dict.fromkeys(name for task in tasks for name in task.probability_columns)
    outputs = [ColSpec(kinds.pop() if len(kinds) == 1 and not tagged else AnyType(), "prediction")]
    outputs += [ColSpec(AnyType(), name, required=False) for name in ("tokens", "tags") if tagged]
    if any(task.can_abstain for task in tasks):
        outputs.append(ColSpec("boolean", "abstained", required=False))
    outputs += [ColSpec("double", name, required=len(tasks) == 1) for name in probabilities]
    task_name = ParamSpec("task", "string", tasks[0].name if len(tasks) == 1 else "")
    pyfunc.save_model(
        package,
        loader_module="search.serving",
        data_path=str(folder),
        code_paths=list(CODE_FOLDERS),
        signature=ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema([task_name])),
        input_example=(pd.DataFrame({name: ["An example text."] for name in tasks[0].text}), {"task": tasks[0].name}),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS],
    )
