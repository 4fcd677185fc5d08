"""Test scores from 8 and 64 rows a class in two minutes: a search from `init`, SetFit and the frozen probe.

No contender gets dev rows. A peer runs once with each encoder that the search had, and its best score counts. Each
result is added to a CSV file as it comes, and running the command again does only what that file lacks.
"""

import argparse
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.common import ROOT, VARIABLES, promised_interval, python
from benchmarks.peers import peer_lr
from benchmarks.suite import SETS
from search.storage.folder import SearchFolder

RESULTS = ROOT / "benchmarks/results/few-rows.csv"
NAMES = ("trec", "tweeteval-emotion", "bbc-news")
SECONDS = 120
_KEYS = ["set", "rows", "draw", "contender", "encoder"]
_BATCH_SIZE = 16
_TIMED_STEPS = 4
_SHARE_FOR_STEPS = 0.9

Result = dict[str, Any]


def _setfit(train: pd.DataFrame, encoder: str, end: float) -> Any:
    """One epoch of pairs, or as many steps as a short timing says will fit."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from transformers import TrainerCallback

    from model.hardware.devices import choose_device, choose_precision

    lr = peer_lr(encoder)
    times: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            times.append(time.monotonic())

    def new_trainer(steps: int) -> Any:
        arguments = TrainingArguments(
            batch_size=_BATCH_SIZE,
            body_learning_rate=lr,
            max_steps=steps,
            max_length=128,
            save_strategy="no",
            report_to="none",
        )
        model = SetFitModel.from_pretrained(encoder)
        model.model_body.max_seq_length = 128
        if choose_precision("auto", choose_device()) == "bf16":  # SetFit has no setting for it
            model.model_body[0].forward = torch.autocast("cpu", torch.bfloat16)(model.model_body[0].forward)
        return Trainer(model=model, args=arguments, train_dataset=Dataset.from_pandas(train), callbacks=[Clock()])

    new_trainer(_TIMED_STEPS).train_embeddings(list(train["text"]), list(train["label"]))
    affordable = int(_SHARE_FOR_STEPS * (end - time.monotonic()) / np.median(np.diff(times)))
    unlike_pairs = (len(train) ** 2 - (train["label"].value_counts() ** 2).sum()) // 2
    trainer = new_trainer(max(min(affordable, int(2 * unlike_pairs) // _BATCH_SIZE), 1))
    trainer.train()
    return trainer.model.predict


def _probe(train: pd.DataFrame, encoder: str, end: float) -> Any:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegressionCV

    encode = SentenceTransformer(encoder).encode
    fitted = LogisticRegressionCV(cv=4, max_iter=1000).fit(encode(list(train["text"])), train["label"])
    return lambda texts: fitted.predict(encode(texts))


PEERS = {"setfit": _setfit, "probe": _probe}


def _run_peer(name: str, encoder: str, test: str) -> None:
    started = time.monotonic()
    predict = PEERS[name](pd.read_csv("train.csv"), encoder, started + SECONDS)
    Path("seconds").write_text(f"{time.monotonic() - started:.0f}")
    pd.DataFrame({"prediction": predict(list(pd.read_csv(test)["text"]))}).to_csv("test.csv", index=False)


def _result(args: argparse.Namespace, name: str, rows: int, draw: int, contender: str, encoder: str) -> Result:
    """A search takes no `encoder`. Its result lists those that it had, with spaces between."""
    data = SETS[name]
    folder = args.work.absolute() / f"{contender}-{name}-{rows}-{draw}" / Path(encoder).name
    shutil.rmtree(folder, ignore_errors=True)  # a run that resumed would get more time
    folder.mkdir(parents=True)
    suite = args.suite.absolute()
    data.read(suite, "train").groupby("label").sample(rows, random_state=draw).to_csv(folder / "train.csv", index=False)

    def run(*command: object) -> None:
        with (folder / "log.txt").open("a") as log:
            subprocess.run(python(*command), cwd=folder, env=VARIABLES, stdout=log, stderr=log, check=True)

    promised = {}
    if contender == "search":
        started = time.monotonic()
        run("search.init", "train.csv", "--time", f"{SECONDS}s")
        run("search.run", "space.yaml")
        run("search.ensemble", "--out", "model")
        (folder / "seconds").write_text(f"{time.monotonic() - started:.0f}")
        run("search.predict", "model", data.file(suite, "test"), "--out", "test.csv")
        low, high = promised_interval(folder / "model")
        promised = {"low": low, "high": high}
        encoder = " ".join(SearchFolder(folder / "runs", "space").manifest["auto_encoders"])
    else:
        run("benchmarks.few_rows", "--peer", contender, encoder, data.file(suite, "test"))
    is_right = data.read(suite, "test")["label"].to_numpy() == data.read_predictions(folder / "test.csv")
    scores = {key: round(100 * value, 1) for key, value in ({"test": is_right.mean()} | promised).items()}
    return (
        dict(zip(_KEYS, (name, rows, draw, contender, encoder), strict=True))
        | scores
        | {"seconds": int((folder / "seconds").read_text())}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", type=Path, help="the folder that holds the sets; left out, the table is only printed")
    add("--draws", type=int, default=3)
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--work", type=Path, default=ROOT / "runs/few-rows", help="where searches, logs and predictions go")
    add("--peer", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        _run_peer(*args.peer)
        return
    results = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []

    def result_of(name: str, rows: int, draw: int, contender: str, encoder: str = "") -> Result:
        for result in results:
            is_same_run = [result[key] for key in _KEYS[:-1]] == [name, rows, draw, contender]
            if is_same_run and encoder in result["encoder"]:
                return result
        results.append(_result(args, name, rows, draw, contender, encoder))
        pd.DataFrame(results).sort_values(_KEYS).to_csv(RESULTS, index=False)
        print(*results[-1].values(), file=sys.stderr)
        return results[-1]

    if args.suite:
        for draw, rows, name in product(range(args.draws), (8, 64), NAMES):
            encoders = result_of(name, rows, draw, "search")["encoder"].split()
            for peer, encoder in product(args.peers, encoders):
                result_of(name, rows, draw, peer, encoder)
    best = pd.DataFrame(results).groupby(_KEYS[:-1], as_index=False)["test"].max()
    table = best.pivot_table("test", ["rows", "set"], "contender", margins=True, margins_name="mean")
    print(table.iloc[:, :-1].round(1).to_string())


if __name__ == "__main__":
    main()
