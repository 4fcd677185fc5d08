"""Writes the JSON Schemas in spaces/schemas from the code: `python -m docs.write_schemas`."""

import json
from pathlib import Path
from typing import Any

from model.config import TaskConfig, TrialConfig
from model.objectives.metrics import METRICS
from model.tasks_file.spec import EpisodeSpec, ExtraSpec, TaskSpec
from model.utils.settings import OneOf, Settings
from search.space.sections import PRUNERS, SAMPLERS, EnsembleSettings, Resources, SearchSettings

FOLDER = Path(__file__).parents[1] / "spaces" / "schemas"
Schema = dict[str, Any]
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def _record(properties: dict[str, Schema], **more: Any) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False, **more}


def _named(schema: Schema) -> Schema:
    return {"type": "object", "additionalProperties": schema}


def _array(item: Schema, **more: int) -> Schema:
    return {"type": "array", "items": item, "minItems": 1, **more}


def _one_or_more(item: Schema, **more: int) -> Schema:
    return {"anyOf": [item, _array(item, **more)]}


def _with_options(names: dict[str, str]) -> Schema:
    name = {"enum": list(names)}
    return {"anyOf": [name, {"type": "object", "properties": {"name": name}, "required": ["name"]}]}


def _keys(settings: type[Settings], **instead: Schema) -> dict[str, Schema]:
    keys = {}
    for key, generated in settings.model_json_schema()["properties"].items():
        named = settings.marker(key, OneOf)
        value = instead.get(key) or ({"enum": list(named.table)} if named else generated)
        value = {_BOUNDS.get(name, name): part for name, part in value.items() if name != "title"}
        keys[key] = value | {"description": generated["description"]}
    return keys


def _searchable(settings: type[Settings]) -> dict[str, Schema]:
    def forms(value: Schema) -> Schema:
        plain = {name: part for name, part in value.items() if name not in ("description", "default")}
        with_own_keys = {"type": "object", "additionalProperties": {"type": ["object", "null"]}}
        with_own_keys |= {"propertyNames": plain} if "enum" in plain else {}
        options = {"anyOf": [_array(plain), with_own_keys]}
        ends = {} if "enum" in plain else dict.fromkeys(("uniform", "log"), _array(plain, minItems=2, maxItems=2))
        allowed = [
            plain,
            _record({"choice": options, "rarely": options, **ends}),
            *([with_own_keys] if "enum" in plain else []),
        ]
        return {"description": value["description"], "anyOf": allowed}

    return {key: forms(value) for key, value in _keys(settings).items() if key != "task"}


def schemas() -> dict[str, str]:
    column = {"type": ["string", "integer"]}
    files = _one_or_more({"type": "string"})
    source = {
        "text": _one_or_more(column, maxItems=2),
        "label": column,
        "train": files,
        "decimal": {"enum": [".", ","]},
    }
    extra = _named(_record(_keys(ExtraSpec, **source), required=["train"]))
    task = _keys(
        TaskSpec,
        **source,
        dev=files,
        test=files,
        metric={"enum": list(METRICS)},
        classes={"type": "array"},
        extra=extra,
        episodes=_record(_keys(EpisodeSpec, test_text=column, test_label=column)),
    )
    trial, per_task = ({"$ref": f"#/definitions/{name}"} for name in ("trial", "task"))
    or_auto = {
        key: {"anyOf": [value, {"const": "auto"}]} for key, value in _keys(Resources).items() if "per_trial" in key
    }
    sections = {
        "imports": files | {"description": "Your own .py files or modules, which register metrics, losses and more."},
        "tasks": {"type": "string", "description": "The tasks file, relative to this one."},
        "search": _record(_keys(SearchSettings, sampler=_with_options(SAMPLERS), pruner=_with_options(PRUNERS))),
        "resources": _record(_keys(Resources, **or_auto)),
        "trial": trial,
        "first_trials": {"type": "array", "items": trial},
        "rows": _named(trial),
        "ensemble": _record(_keys(EnsembleSettings)),
    }
    shared = _searchable(TrialConfig)
    shared["lr"]["anyOf"].append({"const": "auto"})
    definitions = {
        "task": _record(_searchable(TaskConfig)),
        "trial": _record(shared | {"each_task": per_task, "task": _named(per_task)}),
    }
    files_by_name = {
        "space.json": _record(sections, definitions=definitions),
        "tasks.json": _named(_record(task, required=["type", "text", "label", "train"])),
    }
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return {name: json.dumps(draft | schema, indent=1) + "\n" for name, schema in files_by_name.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, text in schemas().items():
        (FOLDER / file_name).write_text(text, encoding="utf-8")
