"""The rivals of `benchmarks.quality`, each on one set. It writes `test.csv` and `seconds` in the working folder.

A rival that needs an encoder gets a small sentence encoder, unless one is named, and chooses on dev alone. Imports are
inside the functions, because AutoGluon lives in an environment of its own.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.suite import ALL_SETS, DataSet

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_LR = 1e-4
_BATCH_SIZE = 32
_MAX_LENGTH = 128
_MOST_EPOCHS = 5
_EVALUATIONS = 4
_TIMED_STEPS = 12
_SHARE_FOR_STEPS = 0.9


def peer_lr(encoder: str) -> float:
    from model.encoder.pretrained import load_pretrained

    return min(_LR, load_pretrained(encoder).short_run_lr)


def tfidf(data: DataSet, suite: Path, encoder: str, end: float) -> Any:
    from model.baselines.tfidf import fit_tfidf

    task, (train, dev, test) = data.examples(suite)
    weights, outputs = fit_tfidf(task, train, dev)
    task = task.tuned([outputs], dev.labels)
    return lambda: task.format_labels(task.combine([weights.predict(task, test.texts)]).decisions)


def probe(data: DataSet, suite: Path, encoder: str, end: float) -> Any:
    """On every training row, and on 256 tokens, which is more than a short search can afford for its own probe."""
    from benchmarks.recording import tokenised
    from model.baselines.probe import fit_probe
    from model.encoder.pretrained import load_pretrained

    tokens, test = tokenised(suite, data.name, encoder)
    network, _ = fit_probe(load_pretrained(encoder), encoder, [tokens], max_length=256)
    [task] = network.tasks  # with any thresholds that were tuned on dev
    return lambda: task.format_labels(task.combine([network.predict(task.name, test.tokens)]).decisions)


def trainer(data: DataSet, suite: Path, encoder: str, end: float) -> Any:
    """One run with batches of like length, for as many steps as a short timing says will fit, up to five epochs."""
    from transformers import TrainerCallback

    from benchmarks.baselines import new_trainer
    from benchmarks.trainer_jobs import job_for

    job = job_for(data, suite, encoder)
    lr = peer_lr(encoder)

    def run(arguments: dict[str, Any], **parts: Any) -> Any:
        usual = {"learning_rate": lr, "warmup_steps": 0.1, "report_to": "none", "logging_strategy": "no"}
        parts |= job.parts
        made = new_trainer(encoder, job.size, True, Path("out"), usual | arguments, train_dataset=train, **parts)
        made.train()
        return made

    train, dev, test = job.splits
    times: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            times.append(time.monotonic())

    # Batches of like length start with the longest, so the timing uses rows of the mean length.
    mean_length = np.mean([len(row["input_ids"]) for row in train])
    everything = train
    train = sorted(train, key=lambda row: abs(len(row["input_ids"]) - mean_length))[: _TIMED_STEPS * _BATCH_SIZE]
    run({"max_steps": _TIMED_STEPS, "save_strategy": "no"}, callbacks=[Clock()])
    train = everything
    per_step = np.median(np.diff(times))
    scoring = _EVALUATIONS * len(dev) / _BATCH_SIZE / 3  # in steps, of which a forward pass is a third
    affordable = _SHARE_FOR_STEPS * (end - time.monotonic()) / per_step - scoring
    every = max(int(min(affordable, _MOST_EPOCHS * len(train) / _BATCH_SIZE) / _EVALUATIONS), 1)
    keeping = {"eval_strategy": "steps", "eval_steps": every, "save_steps": every, "save_only_model": True}
    keeping |= {"load_best_model_at_end": True, "metric_for_best_model": "score"}

    def score(result: Any) -> dict[str, float]:
        return {"score": data.metric(*job.spell(result, result))}

    fitted = run({"max_steps": every * _EVALUATIONS} | keeping, eval_dataset=dev, compute_metrics=score)
    fitted.args.train_sampling_strategy = "sequential"  # or the test rows would come back sorted by length
    return lambda: job.spell(fitted.predict(test), fitted.predict(dev))[1]


def autogluon(data: DataSet, suite: Path, encoder: str, end: float) -> Any:
    import torch

    for name in ("nms", "qnms"):  # its torchvision is built for another PyTorch, and lacks these
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    from autogluon.multimodal import MultiModalPredictor

    train, dev, test = (data.read(suite, split) for split in ("train", "dev", "test"))
    settings = {
        "model.hf_text.checkpoint_name": encoder,
        "model.hf_text.max_text_len": _MAX_LENGTH,
        "model.hf_text.text_trivial_aug_maxscale": 0,  # it would download word lists
        "optim.lr": _LR,
        "env.batch_size": _BATCH_SIZE,
        "env.per_gpu_batch_size": _BATCH_SIZE,
    }
    kind = "regression" if data.is_regression else "classification"
    predictor = MultiModalPredictor(label="label", problem_type=kind, path="out", verbosity=1)
    texts = dict.fromkeys(train.columns.drop("label"), "text")
    limit = int(end - time.monotonic())
    predictor.fit(train, tuning_data=dev, time_limit=limit, hyperparameters=settings, column_types=texts)
    return lambda: predictor.predict(test.drop(columns="label")).to_numpy()


if __name__ == "__main__":
    started = time.monotonic()
    peer, folder, set_name, seconds, *named = sys.argv[1:]
    fit = {method.__name__: method for method in (tfidf, probe, trainer, autogluon)}[peer]
    data = ALL_SETS[set_name]
    small = _ENGLISH if data.is_english else _MULTILINGUAL
    predict_test = fit(data, Path(folder), named[0] if named else small, started + float(seconds))
    Path("seconds").write_text(f"{time.monotonic() - started:.0f}")
    cells = [json.dumps(cell) if isinstance(cell, list) else cell for cell in predict_test()]
    pd.DataFrame({"prediction": cells}).to_csv("test.csv", index=False)
