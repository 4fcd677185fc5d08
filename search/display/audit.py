"""What `--check` says of each task's data."""

import numpy as np

from model.data.audit import Repeats, token_shares
from model.data.examples import TaskData
from model.data.tasks import Task
from search.inputs import Inputs

_CLASSES_SHOWN = 8
_MUCH_UNKNOWN = 0.05


def audit_lines(inputs: Inputs) -> list[str]:
    repeats, lines = Repeats(inputs.data), []
    for item in inputs.data:
        name = item.task.name
        lines += [name, f"  labels: {_balance(item.task)}"]
        for encoder, (limit, cut, _) in _token_facts(inputs, item).items():
            lines.append(f"  cut at {limit} tokens: {cut:.1%} of rows{f' with {encoder}' * (len(inputs.encoders) > 1)}")
        lines.append(f"  texts repeated with conflicting labels: {repeats.conflicts(name):,}")
        for split, rows in (("dev", item.dev.texts), ("test", item.files.test_texts())):
            found = [f"{count:,} in {task}'s" for task, count in repeats.in_training(rows).items()]
            if rows:
                lines.append(f"  {split} rows that are also training rows: {', '.join(found) or 0} (of {len(rows):,})")
    return lines


def unknown_text_warnings(inputs: Inputs) -> list[str]:
    return [
        f"Warning: {encoder} does not know {unknown:.0%} of the tokens of {item.task.name}. Use an encoder for its "
        "language, such as FacebookAI/xlm-roberta-base."
        for item in inputs.data
        for encoder, (_, _, unknown) in _token_facts(inputs, item).items()
        if unknown > _MUCH_UNKNOWN
    ]


def _token_facts(inputs: Inputs, data: TaskData) -> dict[str, tuple[int, float, float]]:
    """Per encoder: the shortest length limit, and `token_shares` at it."""
    shortest = min(config.max_length for config in inputs.example_configs)
    limits = {name: min(shortest, encoder.shape.max_tokens) for name, encoder in inputs.encoders.items()}
    return {
        name: (limit, *token_shares(data, inputs.encoders[name].vocabulary, limit)) for name, limit in limits.items()
    }


def _balance(task: Task) -> str:
    if not task.classifies:
        return f"mean {task.mean:.4g}, deviation {task.deviation:.4g}"
    shares = np.array(task.class_counts) / sum(task.class_counts)
    shown = np.sort(np.argsort(-shares, kind="stable")[:_CLASSES_SHOWN])
    rest = f", and {len(shares) - len(shown):,} more, the rarest with {min(task.class_counts):,} rows"
    return ", ".join(f"{task.classes[index]} ({shares[index]:.1%})" for index in shown) + rest * (
        len(shares) > len(shown)
    )
