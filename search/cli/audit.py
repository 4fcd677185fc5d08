"""What `--check` says of each task's data."""

from collections.abc import Iterator

import numpy as np

from model.data.overlap import text_hashes
from model.tasks_file.audit import Repeats, leaked_rows, sampled_texts, token_shares
from model.tasks_file.task_data import TaskData
from search.space.inputs import Inputs

_MUCH_UNKNOWN, _MUCH_LEAKED, _MUCH_CUT, _FEW_DIFFERENT = 0.05, 0.05, 0.25, 0.1
_FEW_DEV_ROWS = 30


def audit_lines(inputs: Inputs) -> list[str]:
    """The lines that describe each task's label balance, truncation, conflicting labels and overlap with training."""
    repeats, lines = Repeats(inputs.data), []
    shortest = min(config.max_length for config in inputs.example_configs)
    for item in inputs.data:
        name = item.task.name
        lines += [name, f"  labels: {item.task.describe_balance()}"]
        for encoder, (limit, cut, _) in _token_facts(inputs, item, shortest).items():
            lines.append(f"  cut at {limit} tokens: {cut:.1%} of rows{f' with {encoder}' * (len(inputs.encoders) > 1)}")
        lines.append(f"  texts repeated with conflicting labels: {repeats.conflicts(name):,}")
        for split, rows in (("dev", item.dev.texts), ("test", item.files.test_texts())):
            found = [f"{count:,} in {task}'s" for task, count in repeats.in_training(rows).items()]
            if rows:
                lines.append(f"  {split} rows that are also training rows: {', '.join(found) or 0} (of {len(rows):,})")
    return lines


def data_warnings(inputs: Inputs) -> list[str]:
    """A warning for each problem that would make the search's scores misleading, with what to do about it."""
    warnings = [note for encoder in inputs.encoders.values() for note in encoder.notes]
    for item in inputs.data:
        warnings += [*item.warnings, *_row_warnings(item), *_token_warnings(inputs, item)]
        warnings += _warm_start_warnings(inputs, item)
    return [f"Warning: {warning}" for warning in warnings]


def _row_warnings(data: TaskData) -> Iterator[str]:
    task, name = data.task, data.task.name
    for split, (leaked, rows) in leaked_rows(data).items():
        if leaked > _MUCH_LEAKED * rows:
            leave_out = ", or leave `dev` out to have a split made" * (split == "dev")
            yield (
                f"{leaked:,} of the {rows:,} {split} rows of {name} are also training rows, so its {split} score will "
                f"be too high. Take them out of the training file{leave_out}."
            )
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


def _warm_start_warnings(inputs: Inputs, data: TaskData) -> Iterator[str]:
    for name, encoder in inputs.encoders.items():
        for split, rows in (("dev", data.dev), ("test", data.test)) if len(encoder.trained_rows) else ():
            seen = np.isin(text_hashes(rows.texts), encoder.trained_rows).sum() if rows else 0
            if rows and seen > _MUCH_LEAKED * len(rows):
                yield (
                    f"the encoder {name} trained on {seen:,} of the {len(rows):,} {split} rows of {data.task.name}, so "
                    f"the {split} score will be too high. Give a `{split}` file of rows that it has not seen."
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
