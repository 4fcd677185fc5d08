"""Small made-up data for a classification, a multi-label and a tagging task, in words that the toy encoder knows."""

import json
from random import Random

import pandas as pd

from tests.toys import write_yaml

FIRST_WORDS = {"person": ["man", "woman", "boy"], "animal": ["dog", "horse"]}
SECOND_WORD = {"person": "girl", "animal": "cat"}
FILLER = ["the", "a", "is", "was", "with", "and", "in", "film", "story"]


def row(random):
    """People and animals are entities. A row's labels say which of them it has."""
    tokens, tags = [], []
    for _ in range(random.randint(1, 4)):
        kind = random.choice(["person", "animal", "O", "O"])
        names = [] if kind == "O" else [random.choice(FIRST_WORDS[kind]), SECOND_WORD[kind]][: random.randint(1, 2)]
        filler = random.choices(FILLER, k=random.randint(1, 3))
        tokens += names + filler
        tags += [f"{'I' if place else 'B'}-{kind}" for place in range(len(names))] + ["O"] * len(filler)
    kinds = sorted({tag[2:] for tag in tags} - {""}) + (["film"] if "film" in tokens else [])
    about = "story" if "story" in tokens else "other"
    return {"text": " ".join(tokens), "tokens": tokens, "tags": tags, "labels": ";".join(kinds), "about": about}


def rows(count, seed=0):
    random = Random(seed)
    return [row(random) for _ in range(count)]


def as_conll(records):
    return "".join("".join(map("{}\t{}\n".format, record["tokens"], record["tags"])) + "\n" for record in records)


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def mixed_tasks(folder):
    """A tasks file with the three tasks, each with train, dev and test files."""
    splits = {"train": 400, "dev": 60, "test": 40}
    for seed, (split, count) in enumerate(splits.items()):
        pd.DataFrame(rows(count, seed))[["text", "labels", "about"]].to_csv(folder / f"{split}.csv", index=False)
        (folder / f"{split}.conll").write_text(as_conll(rows(count, seed)))
    tables, conll = ({split: f"{split}.{suffix}" for split in splits} for suffix in ("csv", "conll"))
    tasks = {
        "about": {"type": "classification", "text": "text", "label": "about", **tables},
        "kinds": {"type": "multilabel", "text": "text", "label": "labels", **tables},
        "names": {"type": "tagging", "text": "tokens", "label": "tags", **conll},
    }
    return write_yaml(folder / "tasks.yaml", tasks)
