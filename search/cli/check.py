"""What a search is about to do: its tasks, its dimensions and its cost."""

import torch

from model.config import TaskConfig, TrialConfig, values_in_effect
from model.hardware.cores import usable_cores
from model.utils.settings import Applies
from model.wording import counted
from search.cli.audit import audit_lines, data_warnings
from search.cli.tables import new_console, new_table
from search.space.cost import cpu_seconds
from search.space.inputs import Inputs
from search.utils.formatting import format_duration

_LONG_SECONDS = 3600


def print_check(inputs: Inputs) -> None:
    """Print the output of `--check`: the tasks, the data audit, the space's keys, any warnings and a verdict."""
    console = new_console()
    tasks = [
        [
            item.task.name,
            item.task.describe_labels(),
            " + ".join(item.task.text),
            item.task.metric_name,
            f"{len(item.train):,}",
            f"{len(item.dev):,}",
            f"{inputs.baselines[item.task.name]:.4f}",
        ]
        for item in inputs.data
    ]
    console.print(
        new_table(["task", "labels", "text", "metric", "train rows", "dev rows", "baseline"], tasks, numeric_from=4)
    )
    console.print("\n" + "\n".join(audit_lines(inputs)), soft_wrap=True)
    blocks = inputs.space.trial.blocks()
    keys = [[path + key, str(values)] for path, block in blocks.items() for key, values in block.items()]
    for name, row in inputs.space.rows.items():
        changes = [f"{path}{key}: {values}" for path, block in row.blocks().items() for key, values in block.items()]
        keys.append([f"rows.{name}", "; ".join(changes) or "as above"])
    console.print()
    console.print(new_table(["key", "values"], keys))
    notes, warnings = _notes(inputs), data_warnings(inputs)
    if not torch.cuda.is_available() and (warning := cost_warning(inputs, usable_cores())):
        notes.append(warning)
    searched = len(inputs.varying_keys())
    size = f"{counted(inputs.plan.trials, 'trial')} over {counted(searched, 'dimension')}"
    verdict = f"The space and the data are in order: {size}."
    if warnings:
        verdict = f"The search can run, with {size}, but read the {counted(len(warnings), 'warning')} above first."
    console.print("\n" + "\n".join([*notes, *warnings, verdict]), soft_wrap=True)


def data_notes(inputs: Inputs) -> list[str]:
    """The notes and warnings of `--check`, for a search to repeat as it starts."""
    return _notes(inputs) + data_warnings(inputs)


def _notes(inputs: Inputs) -> list[str]:
    chosen = [f"`encoder: auto` is {' and '.join(inputs.auto_encoders)}."] * bool(inputs.auto_encoders)
    return [*(note for item in inputs.data for note in item.notes), *chosen, *inputs.notes, *_idle_keys(inputs)]


def cost_warning(inputs: Inputs, cores: int) -> str | None:
    """A warning with the estimated time, if the search would take an hour or more on `cores` CPU cores. Else None."""
    seconds = cpu_seconds(inputs) / cores
    if seconds < _LONG_SECONDS or inputs.space.search.time:
        return None
    stopping = ", or about half that with early stopping" if inputs.plan.early_stopping else ""
    return (
        f"There is no GPU. On {counted(cores, 'CPU core')}, {counted(inputs.plan.total, 'whole trial')} would take "
        f"an estimated {format_duration(seconds)}{stopping}. spaces/quick.yaml takes minutes."
    )


def _idle_keys(inputs: Inputs) -> list[str]:
    """A note for each key that the space sets, but that applies to none of the example configs."""
    used = {key for config in inputs.example_configs for key in values_in_effect(config, inputs.tasks)}
    per_task = {key.rpartition(".")[2] for key in used if "." in key}
    notes = []
    parts = {"trial": inputs.space.trial} | {f"rows.{name}": row for name, row in inputs.space.rows.items()}
    for name, part in parts.items():
        for path, key in ((path, key) for path, block in part.blocks().items() for key in block):
            condition = (TaskConfig if path else TrialConfig).marker(key, Applies)
            is_used = key in per_task if path == "each_task." else path.removeprefix("task.") + key in used
            if condition and not is_used:
                notes.append(f"{name}.{path}{key} has no effect here. It applies when {condition.when}.")
    return notes
