"""Packages a model folder as an MLflow pyfunc model. It carries this package's code, and no pickle."""

from importlib.metadata import version
from pathlib import Path

import pandas as pd
from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from model.tasks.base import Task
from model.tasks.capabilities import WordLevel
from search.utils.shipped import CODE_FOLDERS

IMPORTS_VARIABLE = "MINBERT_IMPORTS"
"""Names the user's code for a served model, as `--import` does for a command."""
_REQUIREMENTS = (
    *("duckdb", "mlflow", "numpy", "pandas", "pyarrow", "pydantic", "python-calamine", "ruamel.yaml"),
    *("safetensors", "scipy", "tokenizers", "torch", "transformers"),
)


def _output_columns(tasks: list[Task]) -> list[ColSpec]:
    """The columns of every task: the prediction first, and the probabilities last."""
    types = {name: kind for task in tasks for name, kind in task.column_types.items()}
    if len({task.column_types["prediction"] for task in tasks}) > 1:
        types["prediction"] = "any"
    columns = []
    for name in sorted(types, key=lambda name: (name != "prediction", types[name])):
        required = name == "prediction" or (types[name] == "double" and len(tasks) == 1)
        columns.append(ColSpec(AnyType() if types[name] == "any" else types[name], name, required=required))
    return columns


def write_package(folder: Path, tasks: list[Task], package: Path) -> None:
    columns = dict.fromkeys(column for task in tasks for column in task.text)
    # A tagging task reads either name. MLflow lets a list of tokens through a string column, and reads no CSV for a
    # model that has a column of any other type.
    tagged = [name for task in tasks if isinstance(task, WordLevel) for name in task.text_aliases]
    inputs = [
        ColSpec("string", name, required=not tagged and all(task.text == [name] for task in tasks))
        for name in dict.fromkeys([*columns, *tagged])
    ]
    side = [column for task in tasks if task.side for column in task.side.columns if column.name not in columns]
    kinds = {column.name: "string" if column.categories else "double" for column in side}
    inputs += [ColSpec(kind, name, required=False) for name, kind in kinds.items()]
    example: dict[str, object] = dict.fromkeys(tasks[0].text, "An example text.") | {
        name: 1.0 if kinds.get(name) == "double" else "1" for name in tasks[0].side_names
    }
    task_name = ParamSpec("task", "string", tasks[0].name if len(tasks) == 1 else "")
    pyfunc.save_model(
        package,
        loader_module="search.serving",
        data_path=str(folder),
        code_paths=list(CODE_FOLDERS),
        signature=ModelSignature(Schema([*inputs]), Schema([*_output_columns(tasks)]), ParamSchema([task_name])),
        input_example=(pd.DataFrame([example]), {"task": tasks[0].name}),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS],
    )
