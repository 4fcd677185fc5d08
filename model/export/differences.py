"""How an export's answers may differ from the model's: what the user must accept by name, and texts to compare on."""

from collections.abc import Collection, Iterator, Mapping
from random import Random

import numpy as np

from model.bundle import Member
from model.errors import InputError
from model.export.standard_head import obstacle
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel
from model.tfidf import Tfidf

Differences = Mapping[str, str]
"""From the name that `--accept` takes to a sentence on the difference."""

_LONGEST_PROBE = 1024
_COMMON_WORDS = ["the", "The", "a", "is", "and", "of", "to", "I", "not", "it", "in", "de", "1", ".", ",", "?", "!"]


def refuse_side_columns(task: Task) -> None:
    if task.side:
        raise InputError(
            f"The task {task.name} reads {', '.join(task.side_names)} beside its text, which this format can't take. "
            "Use `--format onnx`."
        )


def why_distilled(predictor: Predictor, task: Task) -> str | None:
    """Why the task can't be converted as it is, to follow "it", or None if it can."""
    count = _member_count(predictor, task)
    return f"is an ensemble of {count}" if count > 1 else obstacle(predictor.networks(task)[0].network, task)


def pipeline_differences(predictor: Predictor, task: Task) -> Differences:
    """Those of a transformers folder that is run through `pipeline`."""
    refuse_side_columns(task)
    networks = [member.network for member in predictor.networks(task)]
    found = {}
    if reason := why_distilled(predictor, task):
        found["distilled"] = f"The model {reason}, so a student takes its place, and answers some rows otherwise."
    if isinstance(task, WordLevel):
        found["token-tags"] = "It tags each token alone, where the model chooses the likeliest valid tags of the words."
        found["long-texts"] = (
            f"It reads a text of over {networks[0].max_length} tokens in one piece, and cuts it at the encoder's "
            "limit. The model tags all of it, in windows."
        )
    elif any(network.config.long_text != "start" for network in networks):
        found["long-texts"] = _only_the_start(networks[0].max_length)
    if any(network.reads_both_orders(task.name) for network in networks):
        found["pair-order"] = "It reads a pair in the order given, where the model averages over both orders."
    if task.tuning.get("least_confidence"):
        found["no-threshold"] = (
            "It gives every row its likeliest class, where the model has a threshold for unsure ones."
        )
    if not task.classes and networks[0].encoder.shape.transformers_config:
        found["unclamped"] = f"Its values can leave the range of {task.describe_labels()}, which the model's never do."
    return found


def embedder_differences(predictor: Predictor, task: Task, member: Member) -> Differences:
    """Those of a sentence-transformers folder that holds this member."""
    found = {}
    if _member_count(predictor, task) > 1:
        found["one-member"] = "It holds the best Siamese member alone, since members' vectors can't be combined."
    if member.network.config.long_text != "start":
        found["long-texts"] = _only_the_start(member.network.max_length)
    return found


def require_accepted(differences: Differences, accepted: Collection[str]) -> None:
    if missing := [name for name in differences if name not in accepted]:
        listed = "".join(f"\n  {name}: {differences[name]}" for name in missing)
        flags = " ".join(f"--accept {name}" for name in missing)
        raise InputError(
            f"In this format, the export would not give the model's answers:{listed}\n"
            f"To export it all the same, add `{flags}`. `--format onnx` has none of these differences."
        )


def _member_count(predictor: Predictor, task: Task) -> int:
    return len(set(predictor.task_members[task.name]))


def _only_the_start(max_length: int) -> str:
    return f"It reads only the start of a text of over {max_length} tokens, where the model reads its end too."


def probe_batches(member: Member | Tfidf, task: Task) -> Iterator[list[tuple[str, ...]]]:
    """Test batches whose shapes differ from the traced batch's, including one text past the length limit."""
    words = _COMMON_WORDS
    longest = _LONGEST_PROBE
    if isinstance(member, Member):
        words = sorted(filter(str.isalpha, member.vocabulary.tokenizer.get_vocab()))
        longest = min(member.network.max_length, longest)
    random = Random(0)

    def example(*lengths: int) -> tuple[str, ...]:
        texts = (" ".join(random.choices(words, k=length)) for length in np.resize(lengths, len(task.text)))
        columns = task.side.columns if task.side else []
        return (*texts, *(random.choice([column.usual, "", str(random.randint(-9, 99))]) for column in columns))

    yield [example(1, 1)]
    yield [example(random.randint(1, 24), random.randint(1, 24)) for _ in range(7)]
    yield [example(longest, 9), example(2, 12)]
