"""A trial's configuration as a space that can be run again."""

import shlex
from pathlib import Path
from typing import Any

from model.config import TrialConfig, values_in_effect
from model.utils.yaml_file import dump_yaml
from search.storage.description import Description
from search.trials.record import TrialRecord


def as_space(record: TrialRecord, about: Description) -> str:
    """The YAML of a one-trial space with this trial's values. Save it where the search ran, for its paths to hold."""
    trial: dict[str, Any] = {}
    for key, value in values_in_effect(TrialConfig.stored(record.config), about.tasks).items():
        task, _, name = key.rpartition(".")
        (trial.setdefault("task", {}).setdefault(task, {}) if task else trial)[name] = value
    if (about.space.get("search") or {}).get("time"):  # which may have shortened it
        trial = {key: value for key, value in trial.items() if key != "epochs"} | {"steps": record.steps}
    if (folder := Path(str(about.paths["encoders"]), trial["encoder"])).is_dir():
        trial["encoder"] = str(folder)
    search = {"trials": 1} | ({"max_dev_rows": about.max_dev_rows} if about.max_dev_rows else {})
    imports = {"imports": about.space["imports"]} if about.space.get("imports") else {}
    return dump_yaml(imports | {"tasks": about.paths["tasks"], "search": search, "trial": trial})


def command(about: Description) -> str:
    """The command that runs the space from `as_space`, once that is saved as `again.yaml`."""
    data_dir = about.paths["data_dir"]
    return shlex.join(["python", "-m", "search.run", "again.yaml", *(["--data-dir", data_dir] if data_dir else [])])
