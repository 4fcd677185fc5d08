"""What a search is about to do: its tasks, what is amiss with their data, its dimensions and its cost."""

from collections.abc import Iterator

import torch

from model.config import TaskConfig, TrialConfig, values_in_effect
from model.data.examples import hashes_of
from model.data.reading import WITHOUT_OVERLAP
from model.hardware import usable_cores
from model.tasks_file.overlap import are_among
from model.tasks_file.task_data import TaskData, conflicting_texts, sampled_texts, token_shares
from model.utils.settings import Applies
from model.wording import counted
from search.cli.tables import new_console, new_table
from search.space.cost import cpu_seconds
from search.space.inputs import Inputs
from search.utils.formatting import format_duration

_LONG_SECONDS = 3600
_MUCH_UNKNOWN = 0.05
_MUCH_CUT = 0.25
_FEW_DIFFERENT = 0.1
_FEW_DEV_ROWS = 30


def print_check(inputs: Inputs) -> None:
    """Print the output of `--check`: the tasks, the data audit, the space's keys, any warnings and a verdict."""
    console = new_console()
    tasks = [
        [
            item.task.name,
            item.task.describe_labels(),
            " + ".join(item.task.text + item.task.side_names),
            item.task.metric_name,
            f"{len(item.train):,}",
            f"{len(item.dev):,}",
            f"{inputs.baselines[item.task.name]:.4f}",
        ]
        for item in inputs.data
    ]
    headers = ["task", "labels", "text", "metric", "train rows", "dev rows", "baseline"]
    console.print(new_table(headers, tasks, numeric_from=4))
    console.print("\n" + "\n".join(_audit_lines(inputs)), soft_wrap=True)
    blocks = inputs.space.trial.blocks()
    keys = [[path + key, str(values)] for path, block in blocks.items() for key, values in block.items()]
    for name, row in inputs.space.rows.items():
        changes = [f"{path}{key}: {values}" for path, block in row.blocks().items() for key, values in block.items()]
        keys.append([f"rows.{name}", "; ".join(changes) or "as above"])
    console.print()
    console.print(new_table(["key", "values"], keys))
    notes = data_notes(inputs)
    warnings = data_warnings(inputs)
    if not torch.cuda.is_available() and (warning := cost_warning(inputs, usable_cores())):
        notes.append(warning)
    searched = len(inputs.varying_keys())
    size = f"{counted(inputs.plan.trials, 'trial')} over {counted(searched, 'dimension')}"
    verdict = f"The space and the data are in order: {size}."
    if warnings:
        verdict = f"The search can run, with {size}, but read the {counted(len(warnings), 'warning')} above first."
    console.print("\n" + "\n".join([*notes, *warnings, verdict]), soft_wrap=True)


def data_notes(inputs: Inputs) -> list[str]:
    """How the data and the space were read. A search repeats these, and `data_warnings`, as it starts."""
    notes = [note for item in inputs.data for note in item.notes]
    if inputs.auto_encoders:
        notes.append(f"`encoder: auto` is {' and '.join(inputs.auto_encoders)}.")
    return [*notes, *inputs.notes, *_unused_key_notes(inputs)]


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


def _unused_key_notes(inputs: Inputs) -> list[str]:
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


def _audit_lines(inputs: Inputs) -> list[str]:
    """The lines that describe each task's label balance, truncation and conflicting labels."""
    lines = []
    shortest = min(config.max_length for config in inputs.example_configs)
    for item in inputs.data:
        lines += [item.task.name, f"  labels: {item.task.describe_balance()}"]
        for encoder, (limit, cut, _) in _token_facts(inputs, item, shortest).items():
            with_encoder = f" with {encoder}" if len(inputs.encoders) > 1 else ""
            lines.append(f"  cut at {limit} tokens: {cut:.1%} of rows{with_encoder}")
        lines.append(f"  texts repeated with conflicting labels: {conflicting_texts(item):,}")
    return lines


def data_warnings(inputs: Inputs) -> list[str]:
    """A warning for each problem that would make the search's scores misleading, with what to do about it."""
    warnings = [note for encoder in inputs.encoders.values() for note in encoder.notes]
    for item in inputs.data:
        warnings += [*item.warnings, *_row_warnings(item), *_token_warnings(inputs, item)]
    if inputs.reading < WITHOUT_OVERLAP:
        warnings += _overlap_warnings(inputs)
    return [f"Warning: {warning}" for warning in warnings]


def _row_warnings(data: TaskData) -> Iterator[str]:
    task = data.task
    name = data.task.name
    if len(data.dev) < _FEW_DEV_ROWS:
        yield (
            f"{name} has only {len(data.dev)} dev rows, so chance will decide which trial wins. Give it at least "
            f"{_FEW_DEV_ROWS}, and a few hundred if you can: add rows, or a larger `dev` file."
        )
    if len(set(sample := sampled_texts(data))) < _FEW_DIFFERENT * len(sample):
        yield f"the training rows of {name} repeat a few texts over and over. Check that `text` names the right column."
    if task.is_lopsided and task.metric_name == "accuracy":
        yield (
            f"{max(task.class_counts) / sum(task.class_counts):.0%} of the training rows of {name} have one class, so "
            "a model that ignores the text has a high accuracy. Set `metric: macro_f1` or `auroc` in the tasks file, "
            "and see that the space has `class_balance: 1` under `trial.each_task`."
        )


def _overlap_warnings(inputs: Inputs) -> Iterator[str]:
    """A search from before `WITHOUT_OVERLAP` goes on with the rows that it began with."""
    trained = hashes_of(inputs.seen_rows(), "train")
    for item in inputs.data:
        for split, rows in (("dev", item.dev), ("test", item.test)):
            if rows and (count := are_among(item.task, rows, trained).sum()):
                yield (
                    f"this search began under an earlier release, and trains on {count:,} of the {len(rows):,} {split} "
                    f"rows of {item.task.name}, so that score is too high. One under a new --name keeps them apart."
                )


def _token_warnings(inputs: Inputs, data: TaskData) -> Iterator[str]:
    # A space that also tries a limit that fits the texts is doing the right thing.
    longest = max(config.max_length for config in inputs.example_configs)
    for encoder, (limit, cut, unknown) in _token_facts(inputs, data, longest).items():
        if cut > _MUCH_CUT and inputs.tokens_read:
            most = inputs.encoders[encoder].shape.max_tokens
            remedy = f"Raise `max_length`, up to {most}, or set" if limit < most else "Set"
            remedy += " `long_text: {choice: [start, ends, windows]}`."
            yield f"{cut:.0%} of the rows of {data.task.name} are cut at {limit} tokens with {encoder}. {remedy}"
        if unknown > _MUCH_UNKNOWN:
            yield (
                f"{encoder} does not know {unknown:.0%} of the tokens of {data.task.name}. Use an encoder for its "
                "language, such as FacebookAI/xlm-roberta-base."
            )


def _token_facts(inputs: Inputs, data: TaskData, max_length: int) -> dict[str, tuple[int, float, float]]:
    """By encoder: `max_length` capped at its own limit, the share of rows cut there, and that of unknown tokens."""
    limits = {name: min(max_length, encoder.shape.max_tokens) for name, encoder in inputs.encoders.items()}
    return {
        name: (limit, *token_shares(data, inputs.encoders[name].vocabulary, limit)) for name, limit in limits.items()
    }
