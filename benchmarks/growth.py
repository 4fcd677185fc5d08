"""What a search stores, and what `search.ensemble` takes, on tasks with very many classes or dev rows.

The trials are not trained: their weights are BERT-tiny with new heads, and their dev predictions are noisy labels.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import ENCODERS, VARIABLES, python
from model.tasks import new_task
from search.utils.process_state import set_library_defaults

CASES = {"classes": ("accuracy", 5_000, 20_000), "auroc": ("auroc", 150, 20_000), "spearman": ("spearman", 0, 200_000)}
"""The metric, the classes and the dev rows."""


def store_search(folder: Path, encoder: str, trials: int, metric: str, classes: int, rows: int) -> None:
    import numpy as np
    from scipy.special import softmax

    from model import bundle
    from model.config import TrialConfig
    from model.data.examples import Examples
    from model.encoder.pretrained import load_pretrained
    from model.network import Network
    from model.objectives import metrics
    from model.tasks_file.task_data import TaskData
    from search.storage.description import Description
    from search.storage.dev_predictions import write_dev_predictions
    from search.storage.tracking import Tracking
    from search.trials.record import Point, TrialRecord

    os.chdir(folder)
    random = np.random.default_rng(0)
    pretrained = load_pretrained(encoder)
    kind = "classification" if classes else "regression"
    names = [f"class {index}" for index in range(classes)]
    task = new_task(name="task", type=kind, text=["text"], classes=names, class_counts=[1] * classes, metric=metric)
    labels = random.integers(classes, size=rows) if classes else random.normal(size=rows)
    dev = Examples([(f"this is row {row}",) for row in range(rows)], labels, np.arange(1, rows + 1))
    about = Description({}, [task], {"task": 0.0}, {}, {"dev": {"task": dev}})
    search = Tracking(None, create=True).open_search("growth", "an id", folder / "artifacts", None, about)
    for number in range(trials):
        if classes:
            logits = random.standard_normal((rows, classes), np.float32)
            logits[np.arange(rows), labels] += 3
            predictions = softmax(logits, axis=1)
        else:
            predictions = labels + random.normal(size=rows)
        scores = metrics.with_means([task], {"task": metrics.score_outputs(task, predictions, labels)})
        best = Point(step=1, time=0, scores=scores, losses={}, lr=0, steps_per_second=0, failure_reason=None)
        with tempfile.TemporaryDirectory() as scratch:
            write_dev_predictions(Path(scratch, "dev"), TaskData(task, dev, dev, None), predictions)
            network = Network(pretrained.build(), [task], TrialConfig())
            bundle.save_model(Path(scratch, "model"), network, pretrained.vocabulary)
            record = TrialRecord(number=number, config={}, values={}, status="finished", best=best)
            search.publish(record, Path(scratch), keep=True, live=False)


def measure(case: str, encoder: str, trials: int, method: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, since a child's peak memory starts from its parent's.
        storing = multiprocessing.Process(target=store_search, args=(Path(scratch), encoder, trials, *CASES[case]))
        storing.start()
        storing.join()
        stored = sum(file.stat().st_size for file in Path(scratch).glob("artifacts/*/artifacts/dev/*")) / trials
        command = python("search.ensemble", "--method", method)
        ensemble = subprocess.Popen(command, cwd=scratch, env=VARIABLES, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(ensemble.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return (
        f"{case}: {stored / 1e6:.1f} MB a trial. ensemble peaks at {usage.ru_maxrss * 1024 / 1e9:.2f} GB, "
        f"and takes {usage.ru_utime + usage.ru_stime:.0f} CPU seconds."
    )


if __name__ == "__main__":
    set_library_defaults()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--encoder", default=ENCODERS["tiny"])
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--method", default="vote")
    args = parser.parse_args()
    for case in args.cases:
        print(measure(case, args.encoder, args.trials, args.method), flush=True)
