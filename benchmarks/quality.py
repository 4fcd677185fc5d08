"""Test scores on the suite for the same wall-clock time: a search from `init`, its baselines, and its peers.

Each result is added to a CSV file as it comes, and running the command again does only what that file lacks.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score

from benchmarks.common import ROOT, VARIABLES, promised_interval, python
from benchmarks.suite import ALL_SETS, SETS, DataSet
from model.utils.yaml_file import read_yaml
from search.storage.folder import SearchFolder
from search.utils.formatting import as_duration, parse_duration

_COLUMNS = ["set", "contender", "test", "error", "seconds", "encoder", "low", "own_metric", "high"]


def _run(command: list[str], folder: Path, code: Path = ROOT) -> None:
    with (folder / "log.txt").open("a") as log:
        variables = VARIABLES | {"PYTHONPATH": str(code)}
        subprocess.run(command, cwd=folder, env=variables, stdout=log, stderr=log, check=True)


def _search(args: argparse.Namespace, data: DataSet, folder: Path, earlier: bool = False) -> None:
    """The commands that a user types. They are never given the test file, until `predict`."""
    if earlier and not args.earlier:
        sys.exit("The contender `earlier` needs --earlier, a checkout of the release to compare with.")
    run = partial(_run, folder=folder, code=args.earlier if earlier else ROOT)
    started = time.monotonic()
    train, dev, test = (data.file(args.suite, split) for split in ("train", "dev", "test"))
    quoting = ["--quoting", "true"] if earlier and data.name == "bbc-news" else []  # which it asks for
    run(python("search.init", train, dev, "--time", as_duration(args.time), *quoting))
    run(python("search.run", "space.yaml"))
    run(python("search.ensemble", "--out", "model"))
    (folder / "seconds").write_text(f"{time.monotonic() - started:.0f}")
    run(python("search.predict", "model", test, "--out", "test.csv"))


def _peer(name: str, args: argparse.Namespace, data: DataSet, folder: Path, *encoder: str) -> None:
    interpreter = args.autogluon if name == "autogluon" else sys.executable
    arguments = [name, str(args.suite), data.name, str(args.time), *encoder]
    _run([str(interpreter), "-m", "benchmarks.peers", *arguments], folder)


def _trainer_on_ours(args: argparse.Namespace, data: DataSet, folder: Path) -> None:
    """Trainer, with the largest encoder that the search chose."""
    _peer("trainer", args, data, folder, _our_encoder(args, data))


def _largest_encoder(folder: Path) -> str:
    return SearchFolder(folder / "runs", "space").manifest["auto_encoders"][-1]


def _our_encoder(args: argparse.Namespace, data: DataSet) -> str:
    results = _read_results(args.results)
    searched = results[(results["set"] == data.name) & (results["contender"] == "search")]
    if searched.empty:
        sys.exit("The contender `trainer-ours` needs `search` to have run first.")
    return searched["encoder"].item()


def _read_results(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, dtype={"encoder": str}) if file.exists() else pd.DataFrame(columns=_COLUMNS)


CONTENDERS: dict[str, Callable[[argparse.Namespace, DataSet, Path], None]] = {
    "search": _search,
    "earlier": partial(_search, earlier=True),
    **{name: partial(_peer, name) for name in ("tfidf", "probe", "trainer", "autogluon")},
    "trainer-ours": _trainer_on_ours,
}
"""Each leaves `test.csv`, with a `prediction` column, and `seconds` in its folder."""


def _result(args: argparse.Namespace, data: DataSet, contender: str) -> list[object]:
    folder = args.work / contender / data.name
    if not (folder / "test.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)  # a run that resumed would get more time
        folder.mkdir(parents=True)
        CONTENDERS[contender](args, data, folder)
    predictions = data.read_predictions(folder / "test.csv")
    labels = data.read(args.suite, "test")["label"].to_numpy()
    score, error = data.score(labels, predictions)
    seconds = int((folder / "seconds").read_text())
    row = [data.name, contender, round(100 * score, 1), round(100 * error, 1), seconds]
    if contender == "search":
        return [*row, _largest_encoder(folder), *_score_in_its_interval(folder, data, labels, predictions)]
    return row + [None] * (len(_COLUMNS) - len(row))


def _score_in_its_interval(folder: Path, data: DataSet, labels: np.ndarray, predictions: np.ndarray) -> list[float]:
    """The test score by the metric that `init` chose, between the ends of the interval that the search promised."""
    [task] = read_yaml(folder / "tasks.yaml").values()
    metric = accuracy_score if task["metric"] == "accuracy" else data.metric
    low, high = promised_interval(folder / "model")
    return [round(100 * value, 1) for value in (low, metric(labels, predictions), high)]


def as_markdown(results: pd.DataFrame) -> str:
    scores = results.pivot(index="set", columns="contender", values="test").reindex(ALL_SETS)
    scores = scores[[name for name in CONTENDERS if name in scores]]
    scores.loc["mean of the first eight"] = scores.loc[list(SETS)].mean(skipna=False)
    rows = [[name, *("" if pd.isna(score) else f"{score:.1f}" for score in row)] for name, row in scores.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in [["set", *scores], ["---"] * len(rows[0]), *rows])


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", type=absolute, required=True, help="the folder that holds the sets")
    add("--sets", nargs="+", choices=ALL_SETS, default=list(SETS))
    add("--contenders", nargs="+", choices=CONTENDERS, default=["tfidf", "probe", "search", "trainer"])
    add("--time", type=parse_duration, default="8m", help="for each contender and set (default: 8m)")
    add("--results", type=absolute, default=ROOT / "benchmarks/results/quality.csv")
    add("--work", type=absolute, default=ROOT / "runs/quality", help="where searches, logs and predictions go")
    add("--earlier", type=absolute, metavar="CHECKOUT", help="the code of the contender `earlier`")
    add("--autogluon", type=absolute, default=sys.executable, metavar="PYTHON", help="a Python that has AutoGluon")
    args = parser.parse_args()
    results = _read_results(args.results)
    for name in args.sets:
        for contender in args.contenders:
            if not ((results["set"] == name) & (results["contender"] == contender)).any():
                results.loc[len(results)] = row = _result(args, ALL_SETS[name], contender)
                results.sort_values(_COLUMNS[:2]).to_csv(args.results, index=False)
                print(*row, file=sys.stderr)
    print(as_markdown(results))


if __name__ == "__main__":
    main()
