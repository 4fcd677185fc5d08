"""One run of a search, from checked inputs to its outcome."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path

import ray

from model.errors import InputError
from model.tasks_file.task_data import tokenise
from model.wording import counted
from search.engine import recovery
from search.engine.baselines import Baselines
from search.engine.budget import SHARE_FOR_BASELINES
from search.engine.coordinator import Coordinator
from search.engine.launch import LazyRay, Listener, Options, has_no_room
from search.engine.ledger import Ledger
from search.engine.messages import TrainingInputs
from search.engine.pause import Pause
from search.engine.pool import WorkerPool
from search.engine.resources import Cluster, TrialResources, choose_trial_resources
from search.engine.tuner import run_trials
from search.engine.user_code import pack_components
from search.space.cost import cpu_seconds
from search.space.inputs import Inputs
from search.space.sections import Resources
from search.space.stored_rows import store_seen_rows
from search.storage.description import Description, describe
from search.storage.folder import SearchFolder
from search.storage.overview import Outcome
from search.storage.publisher import Publisher
from search.storage.resuming import changed_keys
from search.storage.stored_space import store_space
from search.storage.tracking import Tracking
from search.storage.tracking.store import Unreachable, check_storage
from search.trials.candidates import Baseline, ranked_baselines
from search.utils.errors import SearchError

_HEAD_START_SECONDS = 60.0
_STATES = {"FINISHED": "finished", "KILLED": "paused", "FAILED": "failed"}

logger = logging.getLogger(__name__)


class Session:
    """Recovers what is stored, opens the records, trains what is left to train, and says how that ended."""

    def __init__(
        self,
        inputs: Inputs,
        options: Options,
        folder: SearchFolder,
        listener: Listener,
        pause: Pause,
        lazy_ray: LazyRay,
    ) -> None:
        self._ray = lazy_ray
        self._inputs = inputs
        self._options = options
        self._folder = folder
        self._pause = pause
        self._fingerprint = inputs.fingerprint()
        self._id = folder.stored_id()
        self._widened = changed_keys(folder, inputs, self._fingerprint) if folder.study.exists() else []
        if self._id:
            folder.upgrade()
        self._ledger = Ledger(inputs, folder) if self._id and folder.study.exists() else None
        self._listener = listener
        self._components = pack_components(inputs.code)
        self._baselines = Baselines(inputs, folder, self._ledger is None)
        self._publisher: Publisher | None = None
        self._coordinator: Coordinator | None = None

    @cached_property
    def _description(self) -> Description:
        return describe(self._inputs)

    def run(self) -> Outcome:
        """However this ends, MLflow and the folder are told how."""
        if self._ledger:
            self._recover(self._ledger)
        status = "FAILED"
        try:
            if self._has_work():
                self._train()
            else:
                self._open_records()
            self._baselines.wait(partial(self._should_stop_waiting, share_of_time=1.1))
            status = self._parent_status()
            if status == "FINISHED" and self._ledger and self._ledger.has_requests_waiting():
                logger.info("A queued trial has yet to run. Run the search again to train it.")
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            with self._pause.deferred():
                self._baselines.close()
                if self._publisher:
                    self._publisher.close(status)
                    with suppress(OSError):  # a full disk is reported by the writes that matter
                        self._folder.remember(state=_STATES[status])
        return self._conclude()

    def _recover(self, ledger: Ledger) -> None:
        """Bring a stored search in line with MLflow, and settle how many trials keep their weights."""
        options = self._options
        folder = self._folder
        tracking = Tracking(options.tracking_uri, create=True)
        with suppress(SearchError):  # the server is down, and training goes on without it
            must_exist = folder.published.exists() and not options.rebuild_records
            if known := tracking.check_name(options.name, self._id, must_exist, options.storage):
                recovery.check_against(tracking.tracked(known), ledger, folder, self._description)
            elif folder.published.exists():
                found = recovery.stage_artifacts(folder, ledger.records, options.storage)
                logger.info(f"Rebuilding the records in {tracking.shown}, with the files of {counted(found, 'trial')}.")
                folder.published.unlink()
        recovery.apply_findings(ledger, folder)
        for number in sorted(ledger.left_out):
            logger.warning(f"trial {number} is left out: its run was deleted from MLflow, or its files are damaged.")
        asked = ledger.keep
        earlier = recovery.earlier_keep(folder, options.tracking_uri)
        if earlier is None and not options.prune:
            ledger.keep = max(asked, sum(record.has_weights for record in ledger.records.values()))
        elif earlier and earlier > asked and not options.prune:
            logger.warning(
                f"search.keep stays at {earlier}. To delete the weights of all but the best {asked}, add --prune."
            )
            ledger.keep = earlier
        if options.prune and not self._inputs.keeps_per_task:
            ledger.forget_tasks()
        folder.remember(keep=ledger.keep)

    def _has_work(self) -> bool:
        ledger = self._ledger
        if not ledger or not all(record.is_over for record in ledger.records.values()):
            return True
        return ledger.lacks_trials and not self._time_is_up

    @property
    def _time_is_up(self) -> bool:
        """Whether `search.time` has no room for a trial that the search would otherwise start."""
        ledger = self._ledger
        coordinator = self._coordinator
        return bool(ledger and coordinator and ledger.lacks_trials and not coordinator.has_time)

    @property
    def _has_failed(self) -> bool:
        return bool(self._coordinator and (self._coordinator.fault or self._coordinator.gave_up))

    def _should_stop_waiting(self, share_of_time: float) -> bool:
        """Whether the search is paused, has failed or has used this share of its time, and so leaves its baselines."""
        budget = self._options.budget
        deadline = self._options.deadline
        now = time.monotonic()
        is_late = (budget and budget.has_used(share_of_time, now)) or (deadline and now >= deadline.at)
        return self._pause.is_requested or self._has_failed or bool(is_late)

    def _train(self) -> None:
        with self._ray:
            cluster, scratch = self._ray.start()
            asked = self._inputs.space.resources
            per_trial = self._choose_resources(asked, cluster)
            with ThreadPoolExecutor(1) as background:
                tokenising = background.submit(_training_inputs, self._inputs, self._components)
                self._open_records()
                training_inputs = {name: ray.put(value) for name, value in tokenising.result().items()}
            if self._options.budget and not self._ray.address:  # they would compete for this machine's cores
                self._baselines.wait(partial(self._should_stop_waiting, SHARE_FOR_BASELINES))
            elif self._ray.address or per_trial.gpus:
                self._baselines.begin_when(lambda: True)
            else:
                self._baselines.begin_when(partial(self._can_spare_a_core, per_trial, time.monotonic()))
            pool = self._run_trials(training_inputs, per_trial, scratch)
            if self._pause.is_requested:
                return
            if pool.was_usable or not pool.gpus.given_up or not pool.dead_end:
                return
            if asked.gpus_per_trial is not None or per_trial.may_grow:  # rented GPU nodes are dear CPUs
                raise InputError(
                    f"{pool.dead_end} docs/gpu.md says which driver and PyTorch go together. "
                    "To train on CPUs instead, give `--set resources.gpus_per_trial=0`."
                )
            logger.warning("Warning: no GPU can be used, so the search runs on CPUs.")
            per_trial = self._choose_resources(asked.model_copy(update={"gpus_per_trial": 0.0}), cluster)
            self._run_trials(training_inputs, per_trial, scratch)

    def _can_spare_a_core(self, per_trial: TrialResources, since: float) -> bool:
        """Whether a worker has no trial left to take, or the first trials have had their head start."""
        assert self._ledger
        records = list(self._ledger.records.values())
        deadline = self._options.deadline
        under_way = sum(not record.is_over for record in records)
        is_idle = len(records) >= self._inputs.plan.total and under_way < per_trial.slots
        head_start = min(_HEAD_START_SECONDS, (deadline.at - since) / 10) if deadline else _HEAD_START_SECONDS
        return is_idle or time.monotonic() - since > head_start

    def _run_trials(
        self, training_inputs: dict[str, ray.ObjectRef], per_trial: TrialResources, scratch: Path
    ) -> WorkerPool:
        assert self._ledger and self._publisher
        coordinator = self._coordinator = Coordinator(
            self._inputs,
            self._folder,
            self._ledger,
            self._publisher,
            self._listener,
            per_trial,
            self._options.deadline,
            self._pause,
            budget=self._options.budget,
        )
        with self._pause.deferred(), closing(coordinator), self._listener.showing(self._ledger.records, per_trial):
            run_trials(coordinator, training_inputs, per_trial, scratch)
        return coordinator.pool

    def _choose_resources(self, asked: Resources, cluster: Cluster) -> TrialResources:
        inputs = self._inputs
        try:
            per_trial = choose_trial_resources(asked, cluster, inputs.most_parameters, inputs.plan.total)
        except InputError as error:
            raise InputError(f"{inputs.space.path}: {error}") from error
        if inputs.space.search.serve_on == "cuda" and not per_trial.gpus:
            raise InputError(
                f"{inputs.space.path}: search.serve_on: trials time their models on their own GPU, and these have "
                "none. Give them one, or remove the key."
            )
        budget = self._options.budget
        if budget and not (per_trial.gpus or asked.cpus_per_trial or asked.max_concurrent) and per_trial.slots:
            # Where time is short, a few trials on several cores each beat many that are cut short.
            cores = sum(node.get("CPU", 0) for node in cluster.nodes)
            seconds_per_trial = max(cpu_seconds(inputs) / inputs.plan.total, 1e-3)
            few = min(budget.trials_at_once(cores, seconds_per_trial), inputs.plan.total)
            cpus = choose_trial_resources(asked, cluster, inputs.most_parameters, few).cpus
            wide = asked.model_copy(update={"cpus_per_trial": cpus})
            per_trial = choose_trial_resources(wide, cluster, inputs.most_parameters, inputs.plan.total)
        if per_trial.capacity is None and asked.gpus_per_trial is None and not per_trial.gpus:
            logger.warning(
                "No node that is up has a GPU, and the nodes that the cluster may add can't be read from here. "
                "To wait for GPUs, give `--set resources.gpus_per_trial=1`."
            )
        at_once = min(per_trial.capacity or per_trial.slots, per_trial.most_at_once)
        if not per_trial.gpus:
            self._listener.on_cpus_only(max(at_once, 1) * per_trial.cpus)
        return per_trial

    def _open_records(self) -> None:
        inputs = self._inputs
        options = self._options
        tracking = Tracking(options.tracking_uri, create=True)
        try:
            known = tracking.check_name(options.name, self._id, self._folder.published.exists(), options.storage)
            if options.storage and not known:
                check_storage(options.storage)
            if self._ledger is None:
                self._id = self._folder.create(self._fingerprint, self._id, inputs.reading)
                self._folder.remember(keep=inputs.space.search.keep)
            if self._ledger is None or not known:
                tracking.check_writable(options.name, str(self._id), self._folder.artifacts, options.storage)
        except Unreachable as error:
            if self._ledger is None:  # for a new search, the address is more likely wrong than the server down
                raise InputError(f"{error} Check --tracking-uri, and that the server is up.") from error
        if self._widened:
            advice = "" if self._has_work() else " It has all of its trials, so raise --trials to try the new values."
            logger.info(f"The search goes on with another {', '.join(self._widened)}.{advice}")
        self._folder.remember(fingerprint=self._fingerprint)
        store_space(self._folder, inputs)
        store_seen_rows(self._folder.path, str(self._id), inputs.seen_rows())
        self._folder.remember(state="interrupted", trials=inputs.plan.total)  # until this run says how it ended
        connect = partial(
            tracking.open_search,
            options.name,
            str(self._id),
            self._folder.artifacts,
            options.storage,
            self._description,
        )
        if self._ledger is None:
            self._ledger = Ledger(inputs, self._folder)
        ledger = self._ledger
        self._publisher = Publisher(
            connect,
            ledger.stored,
            self._folder,
            ledger.keep,
            ledger.left_out,
            self._baselines.stored,
            ledger.objectives,
        )
        self._publisher.start()
        for baseline in self._baselines.stored.values():
            self._listener.on_baseline(baseline)
        if self._has_work() or self._baselines.is_incomplete:
            self._baselines.start(self._take_baseline)

    def _take_baseline(self, baseline: Baseline) -> None:
        assert self._publisher
        self._publisher.wake()
        self._listener.on_baseline(baseline)

    def _parent_status(self) -> str:
        """The parent run's status."""
        assert self._ledger
        if self._has_failed:
            return "FAILED"
        if self._has_work():
            return "KILLED"
        return "FINISHED" if any(record.best for record in self._ledger.records.values()) else "FAILED"

    def _conclude(self) -> Outcome:
        assert self._ledger and self._publisher
        coordinator = self._coordinator
        records = list(self._ledger.stored.values())
        if coordinator and coordinator.fault:
            raise coordinator.fault
        if self._publisher.problem and has_no_room(self._folder):
            raise SearchError(self._publisher.problem)
        if self._parent_status() == "FAILED":
            causes = "\n".join(f"  trial {record.number}: {record.error}" for record in records[-10:] if record.error)
            raise SearchError(f"Every trial so far has failed, so there is no model.\n{causes}")
        left_out = self._ledger.left_out
        is_complete = not self._has_work()
        return Outcome(
            self._inputs,
            records=[record.changed(best=None) if record.number in left_out else record for record in records],
            is_complete=is_complete,
            timed_out=bool(coordinator and coordinator.timed_out),
            unsent=self._publisher.problem,
            baselines=ranked_baselines(self._baselines.stored.values()),
            time_is_up=is_complete and self._time_is_up,
            is_out_of_patience=is_complete and self._ledger.is_out_of_patience,
        )


def _training_inputs(inputs: Inputs, components: bytes) -> dict[str, TrainingInputs]:
    vocabularies = {encoder.vocabulary for encoder in inputs.encoders.values()}
    tokens = {vocabulary: tokenise(inputs.data, vocabulary, inputs.tokens_read) for vocabulary in vocabularies}
    return {
        name: TrainingInputs(encoder, tokens[encoder.vocabulary], components, inputs.scoring)
        for name, encoder in inputs.encoders.items()
    }
