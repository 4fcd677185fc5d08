"""Each task's examples as tokens, which is all that training reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from model.batching.tokens import LabelledTokens, Vocabulary
from model.data.examples import Examples, joined
from model.tasks import Task
from model.tasks_file.task_data import TaskData


@dataclass(frozen=True)
class TaskTokens:
    """One task's tokenised training and dev examples."""

    task: Task
    rows: LabelledTokens
    """The training file's rows, then those of any extra sources."""
    own_rows: int
    dev: LabelledTokens

    @property
    def train(self) -> LabelledTokens:
        """The task's own training rows, without those of extra sources."""
        return self.rows.take(slice(self.own_rows))


def tokenise(data: Sequence[TaskData], vocabulary: Vocabulary, most_tokens: int | None = None) -> list[TaskTokens]:
    """`most_tokens` saves time on long texts. It must be at least the `tokens_read` of any config that is trained."""

    def encode(task: Task, examples: Examples) -> LabelledTokens:
        return LabelledTokens(
            vocabulary.encode_for(task, examples.texts, most_tokens), examples.labels, examples.weights
        )

    return [
        TaskTokens(
            item.task,
            encode(item.task, joined([item.train, item.extra]) if item.extra else item.train),
            len(item.train),
            encode(item.task, item.dev),
        )
        for item in data
    ]
