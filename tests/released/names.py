"""Lists the public names. `python -m tests.released.names` adds new ones to names.txt, and never removes one."""

import inspect
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from model.config import TaskConfig, TrialConfig
from model.errors import InputError
from model.objectives.metrics import METRICS
from model.tasks_file.spec import EpisodeSpec, ExtraSpec, TaskSpec
from model.utils.settings import OneOf
from search.__main__ import COMMANDS
from search.space.file import KEYS
from search.space.sections import EnsembleSettings, Resources, SearchSettings

PINNED = Path(__file__).with_suffix(".txt")
SECTIONS = {
    "space search": SearchSettings,
    "space resources": Resources,
    "space ensemble": EnsembleSettings,
    "space trial": TrialConfig,
    "space trial.each_task": TaskConfig,
    "tasks NAME": TaskSpec,
    "tasks NAME.extra.NAME": ExtraSpec,
    "tasks NAME.episodes": EpisodeSpec,
}
CALLABLES = {
    "model": ["load", "few_shot"],
    "model.register": ["metric", "loss", "pooling", "head", "forget"],
    "model.predictor": [
        "Predictor.predict",
        "Predictor.embed",
        "Predictor.save",
        "Predictor.explain",
        "Predictor.suggest",
    ],
    "model.fewshot.classifier": ["FewShotClassifier.leave_one_out"],
    "search": ["tune", "load"],
    "search.results.search": [
        "Search.trials.fget",
        "Search.baselines.fget",
        "Search.study.fget",
        "Search.labels",
        "Search.add_trial",
        "Search.clone_trial",
        "Search.stop_trial",
        "Search.describe_gains",
        "Search.ensemble",
        "Search.report",
        "Search.logs",
        "Search.rerun",
    ],
}


def flags():
    for command in COMMANDS:
        for place, action in enumerate(import_module(f"search.{command}").arguments()._actions):
            for name in action.option_strings or [f"argument {place}"]:
                yield f"search.{command} {name}"
                yield from (f"search.{command} {name} {choice}" for choice in action.choices or ())


def yaml_keys():
    yield from (f"space {key}" for key in KEYS)
    for section, settings in SECTIONS.items():
        for key in settings.model_fields:
            named = OneOf(METRICS) if key == "metric" else settings.marker(key, OneOf)
            yield f"{section}.{key}"
            yield from (f"{section}.{key}: {value}" for value in (named.table if named else ()))


def python_names():
    yield f"{InputError.__module__}.{InputError.__name__}"
    for module, path in ((module, path) for module, paths in CALLABLES.items() for path in paths):
        function = attrgetter(path)(import_module(module))
        name = f"{module}.{path}"
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            yield f"{name} argument {place} {parameter.name}"
            if parameter.default is not parameter.empty:
                yield f"{name} default {parameter.name}={parameter.default!r}"


def current():
    return {*flags(), *yaml_keys(), *python_names()}


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{name}\n" for name in sorted(current() | pinned())))
