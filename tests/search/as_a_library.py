"""A user's program that searches three times, and prints what it saw as JSON. Its argument is an encoder's folder."""

import json
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

import datasets
import pandas as pd
import ray
import torch
from sklearn.metrics import log_loss

import model
import search

SAMPLE = Path(__file__).parents[2] / "spaces" / "sample"


def token_max(states, mask):
    return states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)


def process_state():
    return {
        "environment": dict(os.environ),
        "signals": {number: signal.getsignal(number) for number in signal.Signals},
        "blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "streams": (sys.stdout, sys.stderr, os.fstat(1), os.fstat(2).st_ino),
        "exception hook": sys.excepthook,
        "Ray's log handlers": list(logging.getLogger("ray").handlers),
        "the program's log handlers": list(logging.root.handlers),
        "our logger": (logging.getLogger("search").level, list(logging.getLogger("search").handlers)),
        "Ray is up": ray.is_initialized(),
    }


def changes_since(before):
    return [name for name, value in process_state().items() if value != before[name]]


def press_ctrl_c_once_training():
    while not Path("runs/second/trials/0/checkpoint.safetensors").exists():
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)


def main(encoder):
    model.register.metric("log_loss", lower_is_better=True, probabilities=True)(log_loss)
    model.register.pooling("max")(token_max)
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    frame = pd.read_csv(SAMPLE / "sentiment-train.csv")
    frame["stars"] = frame["label"].rank(method="dense").astype(int)
    task = {"type": "classification", "text": "text", "label": "stars", "metric": "log_loss"}
    trial = {"encoder": encoder, "steps": 12, "lr": {"log": (3e-3, 1e-2)}, "each_task": {"pooling": "max"}}
    seen = {}
    before = process_state()

    found = search.tune({"mood": task | {"train": frame}}, {"trial": trial}, trials=2)
    predictor = found.ensemble(top=2)
    shuffled = frame.sample(5, random_state=0)
    seen["first"] = {
        "name": found.name,
        "trials": found.trials.to_dict("list"),
        "predictions": predictor.predict(shuffled)["prediction"].to_dict(),
        "rows": shuffled.index.tolist(),
        "dev": predictor.about["dev"],
        "rerun": found.rerun(1),
        "changes": changes_since(before),
    }

    threading.Thread(target=press_ctrl_c_once_training, daemon=True).start()
    tasks = {"mood": task | {"train": datasets.Dataset.from_pandas(frame)}}
    space = {"search": {"trials": 1, "checkpoint_seconds": 0}, "trial": trial | {"steps": 400, "evaluations": 40}}
    try:
        search.tune(tasks, space, name="second", progress=False)
    except KeyboardInterrupt:
        seen["second"] = {"status": search.load().trials["status"].tolist(), "changes": changes_since(before)}

    ray.init(num_cpus=1, include_dashboard=False)
    before = process_state()
    seen["third"] = {
        "status": search.tune(name="second").trials["status"].tolist(),
        "changes": changes_since(before),
        "own task": ray.get(ray.remote(lambda: "ran").remote()),
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
