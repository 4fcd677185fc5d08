"""A table whose labels follow from its text and from its other columns."""

import numpy as np
import pandas as pd

from model.tasks_file.loading import load_tasks
from tests.toys import write_yaml

TYPES = {"team": "classification", "urgency": "regression", "flags": "multilabel"}
_FILLERS = ["the", "a", "man", "woman", "is", "in", "with", "and", "film", "story", "boy", "running"]


def orders(rows=600, seed=0):
    """`team` is pets if the text has a dog, and otherwise goes by the price and the channel."""
    random = np.random.default_rng(seed)
    has_dog = random.random(rows) < 0.35
    words = [random.permutation([*random.choice(_FILLERS, 6), "dog" if dog else "horse"]) for dog in has_dog]
    price = random.lognormal(3, 1, rows).round(2)
    channel = random.choice(["web", "phone", "shop"], rows)
    is_large = (price > 20) ^ (channel == "shop")
    table = {
        "text": list(map(" ".join, words)),
        "price": np.where(random.random(rows) < 0.05, np.nan, price),
        "channel": channel,
        "noise": random.normal(size=rows).round(4),
        "colour": random.choice(list("abcdefgh"), rows),
        "team": np.where(has_dog, "pets", np.where(is_large, "large", "small")),
        "urgency": (2 * has_dog + np.log(price) + random.normal(0, 0.1, rows)).round(4),
        "flags": [
            ";".join(["pet"] * int(dog) + ["big"] * int(big)) for dog, big in zip(has_dog, is_large, strict=True)
        ],
    }
    return pd.DataFrame(table)


def write_orders(folder, frame=None, tasks=("team",), **keys):
    (orders() if frame is None else frame).to_csv(folder / "orders.csv", index=False)
    usual = {"text": "text", "train": "orders.csv", "columns": ["price", "channel"]}
    entries = {name: usual | {"type": TYPES[name], "label": name} | keys for name in tasks}
    return write_yaml(folder / "tasks.yaml", entries)


def load_orders(folder, frame=None, tasks=("team",), folds=None, **keys):
    return load_tasks(write_orders(folder, frame, tasks, **keys), folds=folds)
