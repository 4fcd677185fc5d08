"""Stores a toy search and its models as this release writes them: `python -m tests.released.store NEW.zip`.

Run it when a format's version rises. An archive that has been released is never written again.
"""

import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import model
from tests.commands import finish, run, start, wait_for
from tests.tagged import mixed_tasks
from tests.toys import SAMPLE, SAMPLE_TASKS, few_shot_tasks, write_toy_encoder, write_yaml

TEXTS = {
    "sentiment": ["A wonderful film.", "The story was dull."],
    "paraphrase": [["How do I learn to cook?", "How can I learn to cook?"]],
    "similarity": [["A man is running.", "A dog is sleeping."]],
}
MIXED_TEXTS = ["A man was in the film with a dog.", "the story is the story and the film was with a boy girl"]
SUPPORT = ["A wonderful film.", "A good story.", "A dull film."], ["like", "like", "dislike"]
TRIAL = {"encoder": "encoder", "batch_size": 4, "lr": {"log": [3e-3, 1e-2]}, "precision": "fp32", "adapter_size": 4}
CHOICES = {
    "steps": {"choice": [24, 800]},
    "adapter": {"choice": ["none", "pal", "task_pal"]},
    "each_task": {
        "head": {"choice": ["dense", "attention", "lstm_cnn"]},
        "pair": {"choice": ["joint", "three_stream"]},
        "pair_order": "both",
    },
}
FIRST_TRIALS = [
    {"steps": 24, "adapter": "pal", "each_task": {"head": "attention"}},
    {"steps": 24, "adapter": "task_pal", "each_task": {"head": "lstm_cnn", "pair": "three_stream"}},
    {"steps": 800},
]


def answers(folder):
    """What the model folders predict."""
    predictor = model.load(folder / "ensemble")
    frames = {task: predictor.predict(texts, task) for task, texts in TEXTS.items()}
    frames["few-shot"] = model.few_shot(folder / "few-shot", *SUPPORT).predict(TEXTS["sentiment"])
    if (folder / "mixed").exists():
        predictor = model.load(folder / "mixed")
        frames["kinds"] = predictor.predict(MIXED_TEXTS, "kinds")
        frames["names"] = predictor.predict(MIXED_TEXTS, "names")[["tags"]].map(" ".join)
    return {name: frame.to_dict("list") for name, frame in frames.items()}


def store(folder, scratch):
    write_toy_encoder(folder / "encoder", hidden_size=8, intermediate_size=8, num_hidden_layers=1)
    shutil.copytree(SAMPLE, folder / "sample", ignore=shutil.ignore_patterns("README.md"))
    write_yaml(folder / "tasks.yaml", SAMPLE_TASKS.read_text().replace("../sample", "sample"))
    search = {"trials": 3, "checkpoint_seconds": 0, "early_stopping": False, "early_dev_rows": 20}
    space = {
        "tasks": "tasks.yaml",
        "search": search,
        "trial": TRIAL | CHOICES | {"evaluations": 12},
        "first_trials": FIRST_TRIALS,
    }
    write_yaml(folder / "stored.yaml", space | {"resources": {"cpus_per_trial": 1, "max_concurrent": 1}})
    driver = start("run", "stored.yaml", cwd=folder)
    wait_for((folder / "runs/stored/trials/2/checkpoint.safetensors").exists)
    driver.send_signal(signal.SIGTERM)
    finish(driver, code=130)

    # In a copy, since MLflow's copy of an ensemble carries all the code.
    shutil.copytree(folder, scratch)
    run("ensemble", "--top", 2, "--per-task", "--out", folder / "ensemble", cwd=scratch)
    write_yaml(scratch / "proto.yaml", {"tasks": few_shot_tasks(scratch), "trial": TRIAL | {"steps": 8}})
    run("run", "proto.yaml", "--trials", 1, cwd=scratch)
    run("ensemble", "--top", 1, "--out", folder / "few-shot", cwd=scratch)
    trial = TRIAL | {"steps": 200, "batch_size": 16, "sampling": "all", "max_length": 12, "long_text": "windows"}
    write_yaml(scratch / "mixed.yaml", {"tasks": mixed_tasks(scratch), "trial": trial})
    run("run", "mixed.yaml", "--trials", 2, cwd=scratch)
    run("ensemble", "--top", 4, "--method", "mean", "--out", folder / "mixed", cwd=scratch)  # with both baselines
    (folder / "answers.json").write_text(json.dumps(answers(folder)))
    (folder / "runs/stored/ray.log").unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as base:
        store(Path(base, "stored"), Path(base, "scratch"))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", Path(base, "stored"))
