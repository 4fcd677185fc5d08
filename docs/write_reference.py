"""Writes docs/reference.md from the code: `python -m docs.write_reference`."""

import inspect
from collections.abc import Collection, Mapping
from pathlib import Path

from model.config import TaskConfig, TrialConfig
from model.objectives.metrics import METRICS
from model.tasks_file.spec import EpisodeSpec, ExtraSpec, SourceOptions, TaskSpec
from model.utils.settings import Applies, OneOf, Settings
from search.space.sections import EnsembleSettings, Resources, SearchSettings

PATH = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Reference of keys

Every key and value of a [space](spaces.md) and a [tasks file](data.md). A key that does not apply to a trial is
neither drawn nor logged. `python -m docs.write_reference` writes this page from the code.
"""
_SECTIONS: dict[str, type[Settings]] = {
    "Space: `search`": SearchSettings,
    "Space: `resources`": Resources,
    "Space: `ensemble`": EnsembleSettings,
    "Space: `trial`": TrialConfig,
    "Space: `trial.each_task` and `trial.task.NAME`": TaskConfig,
    "Tasks file: a task": TaskSpec,
    "Tasks file: a source under `extra`": ExtraSpec,
    "Tasks file: `episodes`": EpisodeSpec,
    "Tasks file: reading options of a task or a source": SourceOptions,
}


def reference() -> str:
    return "\n".join([_INTRODUCTION, *(_section(title, settings) for title, settings in _SECTIONS.items())])


def _section(title: str, settings: type[Settings]) -> str:
    lines, value_tables = [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"], []
    for key, field in settings.model_fields.items():
        if key in SourceOptions.model_fields and settings is not SourceOptions:
            continue
        meaning = str(field.description)
        if condition := settings.marker(key, Applies):
            meaning += f" Applies when {condition.when}."
        named = OneOf(METRICS) if key == "metric" else settings.marker(key, OneOf)
        if named and isinstance(named.table, Mapping):
            value_tables += ["", f"| `{key}` | Meaning |", "|---|---|"]
            value_tables += [
                _value(name, entry, (named.needs or {}).get(name, {})) for name, entry in named.table.items()
            ]
        elif named:
            meaning += f" One of {_listed(named.table, ', ')}."
        unset = field.default is None or field.default_factory
        default = "required" if field.is_required() else "" if unset else f"`{str(field.default).lower()}`"
        lines.append(f"| `{key}` | {default} | {meaning} |")
    return "\n".join([*lines, *value_tables, ""])


def _value(name: str, entry: object, needs: Mapping[str, Collection[str]]) -> str:
    meaning = entry if isinstance(entry, str) else getattr(entry, "about", None) or inspect.getdoc(entry)
    rules = "".join(f" Needs `{key}` to be {_listed(allowed, ' or ')}." for key, allowed in needs.items())
    return f"| `{name}` | {meaning}{rules} |"


def _listed(names: Collection[str], joint: str) -> str:
    return joint.join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
