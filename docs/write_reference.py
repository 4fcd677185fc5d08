"""Writes docs/reference.md from the code: `python -m docs.write_reference`."""

import argparse
import inspect
from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path

from model.config import TaskConfig, TrialConfig
from model.objectives.metrics import METRICS
from model.tasks_file.spec import EpisodeSpec, ExtraSpec, SourceOptions, TaskSpec
from model.utils.settings import Applies, OneOf, Settings
from search.__main__ import COMMANDS
from search.space.sections import EnsembleSettings, Resources, SearchSettings

PATH = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Commands and keys

Every key and value of a [space](spaces.md) and a [tasks file](data.md), and then every command's flags. A key that does
not apply to a trial is neither drawn nor logged. `python -m docs.write_reference` writes this page from the code.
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
    sections = [_section(title, settings) for title, settings in _SECTIONS.items()]
    commands = [_command(name) for name in COMMANDS]
    return "\n".join([_INTRODUCTION, *sections, "## Commands\n", *commands])


def _command(name: str) -> str:
    command = import_module(f"search.{name}")
    lines = [f"### search.{name}", "", str(command.__doc__), "", "| Argument | Meaning |", "|---|---|"]
    for action in command.arguments()._actions:
        if action.dest != "help" and action.help != argparse.SUPPRESS:
            lines.append(_argument(action))
    return "\n".join([*lines, ""])


def _argument(action: argparse.Action) -> str:
    words = list(action.option_strings)
    if action.choices and not action.metavar:
        words.append("{" + ",".join(action.choices) + "}")
    elif action.nargs != 0:
        words.append(str(action.metavar or action.dest.upper()))
    if action.nargs in ("+", "*"):
        words.append("...")
    meaning = str(action.help) % vars(action)
    return f"| `{' '.join(words)}` | {meaning} |"


def _section(title: str, settings: type[Settings]) -> str:
    lines = [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
    value_tables = []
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
