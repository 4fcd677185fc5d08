"""Encoders with random weights and tasks of random words, so that nothing is downloaded or read."""

from functools import cache
from typing import Any

import numpy as np
from tokenizers import BertWordPieceTokenizer

from model.batching.tokens import LabelledTokens, Vocabulary
from model.config import TaskConfig, TrialConfig
from model.data.episodes import EpisodeShape
from model.encoder.interface import BertShape
from model.encoder.pretrained import Pretrained, empty_encoder
from model.tasks.base import Task
from model.tasks.classification import Classification, FewShot
from model.tasks.regression import Regression
from model.tasks_file.task_data import TaskTokens

_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = [f"w{number}" for number in range(200)]
TOKENS = [*_SPECIAL_TOKENS, *_WORDS]

BASE = BertShape(
    vocab_size=30522, hidden_size=768, num_hidden_layers=12, num_attention_heads=12, intermediate_size=3072
)
SMALL = BertShape(
    vocab_size=len(TOKENS), hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64
)

GRADES = Classification(name="grades", text=["a"], classes=["1", "2", "3"], ordered=True)
DUPLICATES = Classification(name="duplicates", text=["a", "b"], classes=["0", "1"], ordered=True)
SIMILARITY = Regression(name="similarity", text=["a", "b"], symmetric=True)
_FEW_EPISODES = EpisodeShape.model_construct(ways=2, shots=2, queries=2, count=4)  # fewer than a tasks file may ask for
INTENTS = FewShot(name="intents", text=["a"], classes=["x", "y"], episodes=_FEW_EPISODES)
TASKS = [GRADES, DUPLICATES, SIMILARITY, INTENTS]


@cache
def vocabulary() -> Vocabulary:
    return Vocabulary(BertWordPieceTokenizer({token: index for index, token in enumerate(TOKENS)}).to_str())


def random_encoder(shape: BertShape) -> Pretrained:
    """Each product keeps the size of its input, so that attention is far from uniform and a wrong mask shows."""
    random = np.random.default_rng(0)
    weights = {}
    for name, empty in empty_encoder(shape).state_dict().items():
        noise = random.standard_normal(empty.shape, dtype=np.float32) * shape.hidden_size**-0.5
        weights[name] = noise + 1 if name.lower().endswith("norm.weight") else noise
    return Pretrained(shape, weights, vocabulary())


def random_texts(task: Task, rows: int, words: int = 12) -> list[tuple[str, ...]]:
    """Most texts have about `words` words, and a few have several times as many, as questions on a forum do."""
    random = np.random.default_rng(0)
    lengths = np.ceil(words * random.lognormal(sigma=0.45, size=(rows, len(task.text)))).astype(int)
    return [tuple(" ".join(_WORDS[i] for i in random.integers(len(_WORDS), size=n)) for n in row) for row in lengths]


def random_task(task: Task, rows: int = 16, words: int = 12) -> TaskTokens:
    """Dev is the first eight training rows."""
    labels = np.arange(rows) % len(task.classes) if task.classes else np.linspace(0, 5, rows)
    train = LabelledTokens(vocabulary().encode(random_texts(task, rows, words)), labels)
    return TaskTokens(task.with_statistics(labels, task.name), train, rows, train.take(slice(8)))


def trial_config(**settings: Any) -> TrialConfig:
    """A task's key is set for every task."""
    own = {key: settings.pop(key) for key in list(settings) if key in TaskConfig.model_fields}
    return TrialConfig(**settings, task={task.name: TaskConfig(**own) for task in TASKS})
