"""A few-shot model's accuracy at several numbers of shots."""

import numpy as np

from model.data.episodes import fixed_episodes, rows_by_class
from model.data.examples import Examples
from model.ensemble.candidates import TaskPredictions
from model.ensemble.estimates import Bootstrap, Estimate
from model.fewshot.embedder import Embedder
from model.objectives.episode_scoring import query_probabilities
from model.tasks import Task

USUAL_SHOTS = (1, 5, 10)


def accuracy_by_shots(embedder: Embedder, task: Task, rows: Examples) -> dict[int, Estimate]:
    """Accuracy by number of shots: the task's own, and each of `USUAL_SHOTS` that every class has enough rows for."""
    assert task.episodes
    vectors, smallest = embedder.vectors(rows.texts), min(map(len, rows_by_class(rows.labels)))
    found = {}
    for shots in sorted({task.episodes.shots, *(shots for shots in USUAL_SHOTS if shots < smallest)}):
        shape = task.episodes.model_copy(update={"shots": shots})
        episodes = fixed_episodes(rows.labels, shape)
        outputs = [
            query_probabilities(each, rows.labels, episodes, settings, int(np.max(rows.labels)) + 1)
            for each, settings in zip(vectors, embedder.settings, strict=True)
        ]
        predictions = TaskPredictions.of(task.model_copy(update={"episodes": shape}), rows, outputs)
        found[shots] = Bootstrap([predictions]).estimates({task.name: tuple(range(len(outputs)))}, embedder.method)[
            task.name
        ]
    return found
