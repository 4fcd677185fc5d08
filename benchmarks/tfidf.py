"""TF-IDF with a linear model, on the split that a tasks file gives. Its strength is chosen on dev, as a search's is."""

import argparse

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from model.data.examples import Examples
from model.objectives import metrics
from model.tasks_file.loading import load_tasks
from model.tasks_file.task_data import TaskData

_STRENGTHS = (0.3, 1, 3, 10)


def best_score(data: TaskData) -> float:
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    vectoriser.fit(text for texts in data.train.texts for text in texts)

    def features(examples: Examples) -> sparse.spmatrix:
        sides = [vectoriser.transform(side) for side in zip(*examples.texts, strict=True)]
        if len(sides) == 1:
            return sides[0]
        u, v = sides
        return sparse.hstack([u, v, abs(u - v), u.multiply(v), np.asarray(u.multiply(v).sum(axis=1))], "csr")

    train, dev, scores = features(data.train), features(data.dev), []
    for strength in _STRENGTHS:
        if data.task.classes:
            predicted = LogisticRegression(C=strength, max_iter=300).fit(train, data.train.labels).predict_proba(dev)
        else:
            predicted = Ridge(strength).fit(train, data.train.labels).predict(dev)
        scores.append(metrics.score(data.task, data.task.combine([predicted]), data.dev.labels))
    return max(scores, key=lambda score: metrics.merit(data.task, score))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks")
    for item in load_tasks(parser.parse_args().tasks):
        print(f"{item.task.name}: {item.task.metric_name} {best_score(item):.4f}")
