"""What `--check` says of each task's data."""

from collections.abc import Iterator

from model.data.overlap import hashes_of
from model.data.reading import WITHOUT_OVERLAP
from model.tasks_file.overlap import are_among
from model.tasks_file.task_data import TaskData, conflicting_texts, sampled_texts, token_shares
from search.space.inputs import Inputs

_MUCH_UNKNOWN, _MUCH_CUT, _FEW_DIFFERENT = 0.05, 0.25, 0.1
_FEW_DEV_ROWS = 30


def audit_lines(inputs: Inputs) -> list[str]:
    """The lines that describe each task's label balance, truncation and conflicting labels."""
    lines = []
    shortest = min(config.max_length for config in inputs.example_configs)
    for item in inputs.data:
        lines += [item.task.name, f"  labels: {item.task.describe_balance()}"]
        for encoder, (limit, cut, _) in _token_facts(inputs, item, shortest).items():
            lines.append(f"  cut at {limit} tokens: {cut:.1%} of rows{f' with {encoder}' * (len(inputs.encoders) > 1)}")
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
    task, name = data.task, data.task.name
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
