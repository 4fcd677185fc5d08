"""The Python API: `search.tune` and `search.load`. The commands call these.

Ray, MLflow and torch are imported inside the functions, once their settings are in place. That also keeps a command's
`--help` quick.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from search.cli.interrupts import Interrupts, library_signals
from search.cli.log import SlowProgress, printing_by_default, warnings_only
from search.engine.pause import Deadline, Pause
from search.utils.formatting import parse_duration
from search.utils.process_state import library_settings

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler

    from search.results.search import Search
    from search.storage.overview import Outcome

logger = logging.getLogger(__name__)


def tune(
    tasks: Mapping[str, Any] | str | Path | None = None,
    space: Mapping[str, Any] | str | Path | None = None,
    *,
    time: str | float | None = None,
    name: str | None = None,
    trials: int | None = None,
    encoder: str | Path | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    data_dir: str | Path | None = None,
    runs_dir: str | Path = "runs",
    address: str | None = None,
    tracking_uri: str | None = None,
    storage: str | None = None,
    prune: bool = False,
    rebuild_records: bool = False,
    progress: bool = True,
    pause: Pause | None = None,
    warm_start: str | None = None,
    sampler: "str | Mapping[str, Any] | BaseSampler | None" = None,
    pruner: "str | Mapping[str, Any] | BasePruner | None" = None,
) -> "Search":
    """Run a search, or resume or extend the one with the same `name`.

    Ctrl-C, or interrupting a notebook's kernel, saves the running trials and then raises `KeyboardInterrupt`.

    Args:
        tasks: What to learn: a tasks file, or its content as a mapping. In a mapping, `train`, `dev` and `test` may
            each be a DataFrame or a `datasets.Dataset`. Left out, they are the space's.
        space: What to try: a space file, or its content as a mapping. Left out, it is the space that a search of this
            `name` stored, or else the one that `search.init` would write for `time`.
        time: Such as "10m", or a number of seconds. A new search with no `space` plans for this long, which may
            include a refit by `Search.ensemble`. Any other pauses after it. Left out, a new search with no `space`
            plans for ten minutes, or as long as its `trials` need.
        name: The search's name. Left out, each call starts a new search, named after its first task and the time.
        trials: The number of trials in all.
        encoder: A Hub name, a checkpoint's folder or a model folder, in place of the space's encoder.
        overrides: Keys of the space to replace, as in `{"trial.lr": 1e-4}`.
        data_dir: What the tasks' paths are relative to. Left out, it is the tasks file, or the working folder.
        runs_dir: Where searches are kept.
        address: A Ray cluster to join. Left out, it is the Ray that this program has started, or `$RAY_ADDRESS`, or a
            new one on this machine.
        tracking_uri: MLflow's address. Left out, it is `$MLFLOW_TRACKING_URI`, or `./mlflow.db`.
        storage: A folder or an `s3://` address for weights, in place of MLflow's artifact store.
        prune: Delete the stored weights that a lowered `search.keep` has no room for.
        rebuild_records: Fill a new MLflow store from the search's folder.
        progress: Show progress on stderr, or in the notebook. A program that has set up `logging` gets it as records
            of the `search` logger instead, and raising that logger's level silences it. False leaves the warnings.
        pause: Lets the caller pause the search. Ctrl-C is then the caller's to handle.
        warm_start: The name of an earlier search. A new search tries its three best configurations first.
        sampler: In place of the space's: a name, a mapping as in a space, or any Optuna sampler. An object is not
            stored, so give a new one when you resume. It is then shown the earlier trials.
        pruner: The same for the pruner. Its steps are percentages of a trial's training.

    Raises:
        InputError: An argument, a file or the data can't be used.
        SearchError: Every trial failed, or the disk or Ray did.

    Example:
        ```python
        found = search.tune({"intent": {"type": "classification", "text": "text", "label": "label", "train": frame}})
        found.ensemble().predict(other_frame)
        ```
    """
    started = monotonic()
    seconds = parse_duration(time) if isinstance(time, str) else time
    interrupts = Interrupts(library_signals())
    with library_settings(), nullcontext() if pause else interrupts.listening():
        from search.scaffold.request import Changes, Location, Request

        runs_dir = Path(runs_dir).expanduser()
        request = Request(
            location=Location(name=name, runs_dir=runs_dir, tracking_uri=tracking_uri),
            tasks=tasks,
            space=space,
            data_dir=Path(data_dir).expanduser() if data_dir else None,
            changes=Changes(
                trials=trials, seconds=seconds, encoder=encoder, overrides=overrides, sampler=sampler, pruner=pruner
            ),
            warm_start=warm_start,
        )
        inputs = request.load()

        from search.cli.progress import Progress
        from search.engine.budget import Budget
        from search.engine.launch import Options, run_search

        allowed = inputs.space.search.seconds
        budget = Budget(started, allowed) if allowed else None
        # A search that sized itself has `seconds` as its own time, and ends by that with no trial left half done.
        deadline = None if seconds is None or request.sizes_itself else Deadline(started + seconds)
        options = Options(
            name=request.name,
            runs_dir=runs_dir,
            address=address,
            tracking_uri=tracking_uri,
            storage=storage,
            deadline=deadline,
            prune=prune,
            rebuild_records=rebuild_records,
            budget=budget,
        )
        display = Progress(inputs, request.name, deadline, budget)
        with nullcontext() if progress else warnings_only(), printing_by_default(display.print_line):
            outcome = run_search(inputs, options, display, pause or interrupts)
        with printing_by_default():
            if outcome.unsent:
                logger.warning(
                    f"MLflow is missing some records ({outcome.unsent}). They are safe in {runs_dir / request.name}: "
                    "run the same command again to send them."
                )
            if not outcome.is_complete and not pause:
                logger.warning(f"The search is paused. `search.tune(name={request.name!r})` resumes it.")
        if interrupts.is_requested:
            raise KeyboardInterrupt
        return _search(request.name, runs_dir, tracking_uri, outcome)


def load(name: str | None = None, *, runs_dir: str | Path = "runs", tracking_uri: str | None = None) -> "Search":
    """Open an earlier search, or one that is running elsewhere.

    Args:
        name: The search's name. Left out, it is the one that ran last.
        runs_dir: Where its folder is, in which its ensemble and its report are written by default.
        tracking_uri: MLflow's address. Left out, it is `$MLFLOW_TRACKING_URI`, or `./mlflow.db`.
    """
    with library_settings():
        from search.storage.tracking import Tracking, mlflow_settings

        with mlflow_settings():
            name = Tracking(tracking_uri, create=False).find_name(name)
        return _search(name, Path(runs_dir).expanduser(), tracking_uri)


def _search(name: str, runs_dir: Path, tracking_uri: str | None, outcome: "Outcome | None" = None) -> "Search":
    from search.results.search import Search
    from search.storage.tracking.store import absolute_address

    return Search(name, runs_dir, absolute_address(tracking_uri), SlowProgress(), outcome)
