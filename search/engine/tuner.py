"""Hands a coordinator's decisions to Ray Tune. Tune's own state is thrown away: the study is the record.

What Tune calls a trial is here a worker, which runs one of our trials after another.
"""

import os
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from model.training.optimiser import UpdateInterrupted
from search.engine.coordinator import Coordinator
from search.engine.messages import Idle
from search.engine.ray_internals import any_error_as_a_death
from search.engine.resources import TrialResources
from search.engine.watchdog import Mailbox, beat_seconds, evict, placed_nodes, reservation
from search.engine.worker import TrialWorker
from search.utils.process_state import keeping_signal_handlers

_OUT_OF_MEMORY = "running low on memory", UpdateInterrupted.__name__
_PATROL_SECONDS = 1.0


class _Adapter:
    """One of Tune's plug-ins, which Tune may pickle or copy. The coordinator is neither pickled nor copied."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self.coordinator = coordinator

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> "_Adapter":
        return self


class _Searcher(_Adapter, Searcher):
    """Asks for workers."""

    def __init__(self, coordinator: Coordinator, mailbox: Mailbox, gpus: float) -> None:
        super().__init__(coordinator)
        self._config = {"mailbox": mailbox.name, "beat_seconds": beat_seconds(coordinator.hang_seconds), "gpus": gpus}

    def suggest(self, trial_id: str) -> Any:
        if self.coordinator.ask_for_worker(trial_id):
            return self._config | {"tune_id": trial_id, "avoided": sorted(self.coordinator.pool.avoided_nodes)}
        # With no worker up or expected, Tune waits here and does not call the stopper.
        if self.coordinator.pool.workers or self.coordinator.pool.expected:
            return None
        self.coordinator.tick()
        return Searcher.FINISHED if self.coordinator.is_done else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(_Adapter, FIFOScheduler):
    """Passes on the workers' messages, and stops the workers that are no longer needed."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        if surplus := self.coordinator.cancel_surplus():
            for trial in [live for live in tune_controller.get_live_trials() if live.trial_id in surplus]:
                tune_controller.stop_trial(trial)
        return super().choose_trial_to_run(tune_controller)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        news = result["news"].pop()
        take = self.coordinator.on_idle if isinstance(news, Idle) else self.coordinator.on_report
        return self.CONTINUE if take(trial.trial_id, news) else self.STOP


class _DeathReporter(_Adapter, tune.Callback):
    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = Path(trial.error_file).read_text(errors="replace")  # `get_error` finds it only once Tune has ended
        self.coordinator.on_death(trial.trial_id, any(sign in error for sign in _OUT_OF_MEMORY))


class _Patrol(_Adapter, tune.Callback):
    """Tells the watchdog what Tune can't see, and kills the workers that hang."""

    def __init__(self, coordinator: Coordinator, mailbox: Mailbox) -> None:
        super().__init__(coordinator)
        self._mailbox = mailbox
        self._due = 0.0

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _PATROL_SECONDS
        pool = self.coordinator.pool
        for tune_id, node_id in placed_nodes(pool.expected).items():
            pool.place(tune_id, node_id)
        if self.coordinator.needs_heartbeats:
            self._mailbox.open()
        for tune_id in self._mailbox.collect():
            pool.watchdog.hear(tune_id)
        for tune_id in self.coordinator.take_hung():
            evict(tune_id)


class _Stopper(_Adapter, tune.Stopper):
    """Tune asks this ten times a second whether to end, which also gives the coordinator its `tick`."""

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self.coordinator.tick()
        return self.coordinator.is_done


@any_error_as_a_death()
@keeping_signal_handlers()
def run_trials(
    coordinator: Coordinator, training_inputs: dict[str, ray.ObjectRef], per_trial: TrialResources, scratch: Path
) -> None:
    """Run Tune's loop until the coordinator is done."""
    os.environ.update(
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_FORCE_TRIAL_CLEANUP_S="60",  # kills a worker that hangs as it is stopped
        TUNE_GLOBAL_CHECKPOINT_S="1000000000",
        TUNE_MAX_PENDING_TRIALS_PG=str(max(per_trial.most_waiting, per_trial.most_with_folds)),
    )
    mailbox = Mailbox()
    worker = tune.with_parameters(TrialWorker, training_inputs=training_inputs)
    tuner = tune.Tuner(
        # Workers unpickle this lambda. If it named anything of this module, they would import MLflow too.
        tune.with_resources(worker, lambda config: reservation(config["tune_id"], per_trial, config["avoided"])),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(coordinator, mailbox, per_trial.gpus),
            scheduler=_Scheduler(coordinator),
            num_samples=-1,
            reuse_actors=False,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(scratch),
            stop=_Stopper(coordinator),
            callbacks=[_DeathReporter(coordinator), _Patrol(coordinator, mailbox)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    with closing(mailbox):
        tuner.fit()
