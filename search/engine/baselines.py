"""Fits a search's baselines on the driver, in a thread, before the trials or beside them."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from model import bundle
from model.baselines.probe import fit_probe
from model.batching.tokens import MAX_TOKENS
from model.config import values_in_effect
from model.hardware.devices import first_sentence
from model.objectives import metrics
from model.tasks_file.task_data import folds_of, tokenise
from model.tfidf import Tfidf
from model.training.scoring import prediction_cost, tfidf_milliseconds
from model.utils.files import atomic, remove
from search.space.cost import probe_rows
from search.space.inputs import Inputs
from search.storage.dev_predictions import write_dev_predictions
from search.storage.folder import RECORD, SearchFolder
from search.trials.candidates import BASELINE_LABELS, Baseline, BaselineName

_POLL_SECONDS = 0.1
_STOPPING_SECONDS = 10.0
_TFIDF_SHARE = 0.05

logger = logging.getLogger(__name__)


class _GivenUp(Exception):
    pass


class Baselines:
    """Fits the baselines that the search's folder lacks. One that fails costs a warning, and the search goes on.

    Attributes:
        stored: The baselines that are stored, by name. It grows as they are fitted.
    """

    def __init__(self, inputs: Inputs, folder: SearchFolder, is_new: bool) -> None:
        self._inputs = inputs
        self._folder = folder
        if is_new:  # a search that never got to its first trial may have had other data
            remove(folder.baselines)
        self.stored = folder.read_baselines()
        self._on_stored: Callable[[Baseline], None] = lambda baseline: None
        self._may_begin: Callable[[], bool] = lambda: False
        self._given_up = threading.Event()
        self._thread = threading.Thread(target=self._fit_all, daemon=True)

    @property
    def is_incomplete(self) -> bool:
        """Whether a search with no trials left should still fit some. One from before there were baselines need not."""
        return (
            self._inputs.has_baselines and self._folder.baselines.is_dir() and any(map(self._is_due, BASELINE_LABELS))
        )

    def _is_due(self, name: BaselineName) -> bool:
        return name not in self.stored or self._lacks_weights(name)

    def _lacks_weights(self, name: BaselineName) -> bool:
        """Whether it should have weights and has none, as in a search that an earlier release ran."""
        has_weights = name in self.stored and self.stored[name].has_weights
        return not has_weights and (name != "probe" or self._inputs.space.search.keep_probe)

    def start(self, on_stored: Callable[[Baseline], None]) -> None:
        """Start the thread, which calls `on_stored`, once the search's folder is set up.

        It fits nothing until `begin_when` or `wait` lets it.
        """
        self._on_stored = on_stored
        if self._inputs.has_baselines:
            self._folder.baselines.mkdir(exist_ok=True)
            self._thread.start()

    def begin_when(self, condition: Callable[[], bool]) -> None:
        """`condition` is called from the thread, until it is true."""
        self._may_begin = condition

    def wait(self, should_stop: Callable[[], bool]) -> None:
        self.begin_when(lambda: True)
        while self._thread.is_alive() and not should_stop():
            self._thread.join(_POLL_SECONDS)

    def close(self) -> None:
        """Give up what is not yet stored. The next run of the search fits it."""
        self._given_up.set()
        if self._thread.is_alive():
            self._thread.join(_STOPPING_SECONDS)

    def _fit_all(self) -> None:
        while not (self._may_begin() or self._given_up.wait(_POLL_SECONDS)):
            pass
        if self._is_due("tfidf"):
            self._attempt("tfidf", self._tfidf)
        if self._is_due("probe"):
            self._attempt("probe", self._probe)

    def _attempt(self, name: BaselineName, work: Callable[[], None]) -> None:
        try:
            self._check_wanted()
            work()
        except _GivenUp:
            pass
        except Exception as error:  # the user's metric may raise anything, and the trials matter more
            logger.warning(f"The baseline {BASELINE_LABELS[name]} is left out: {first_sentence(error)}.")

    def _check_wanted(self) -> None:
        if self._given_up.is_set():
            raise _GivenUp

    def _tfidf(self) -> None:
        from model.baselines.tfidf import fit_tfidf, tfidf_rows  # scikit-learn takes a second to import

        started = time.time()
        inputs = self._inputs
        seconds = _TFIDF_SHARE * (inputs.space.search.seconds or math.inf) / len(inputs.data) / (inputs.folds + 1)
        data = [
            replace(item, train=item.train.sample(tfidf_rows(item.task, item.train, seconds))) for item in inputs.data
        ]
        weights = {}
        predictions = {}
        for item, folds in zip(data, folds_of(data), strict=True):
            name = item.task.name
            weights[name], predictions[name] = fit_tfidf(item.task, item.train, item.dev, folds, self._check_wanted)
        member = Tfidf([item.task.tuned([predictions[item.task.name]], item.dev.labels) for item in data], weights)
        values = {f"{item.task.name}.train_rows": len(item.train) for item in data}
        milliseconds = {item.task.name: tfidf_milliseconds(member, item.task, item.dev.inputs) for item in data}
        megabytes = float(f"{sum(array.nbytes for array in member.tensors().values()) / 1e6:.4g}")
        baseline = self._scored("tfidf", started, predictions, {}, values)
        baseline = baseline.changed(has_weights=True, milliseconds=milliseconds, megabytes=megabytes)
        self._store(baseline, predictions, member)

    def _probe(self) -> None:
        inputs = self._inputs
        started = time.time()
        name, encoder = next(iter(inputs.encoders.items()))
        rows = probe_rows(inputs)
        data = [replace(item, train=item.train.sample(rows[item.task.name]), extra=None) for item in inputs.data]
        max_length = max(config.max_length for config in inputs.example_configs)
        tokens = tokenise(data, encoder.vocabulary, max(max_length, MAX_TOKENS))
        device = "cpu" if inputs.space.resources.gpus_per_trial == 0 else None
        network, predictions = fit_probe(encoder, name, tokens, max_length, device, self._check_wanted)
        values = {key: value for key, value in values_in_effect(network.config, inputs.tasks).items() if _shown(key)}
        values |= {f"{task}.train_rows": count for task, count in rows.items()}
        probe = self._scored("probe", started, predictions, network.config.model_dump(), values)
        probe = probe.changed(**prediction_cost(network, tokens, inputs.scoring)._asdict())
        network.cpu()
        torch.cuda.empty_cache()  # trials share the driver's GPU
        is_kept = inputs.space.search.keep_probe
        self._store(probe.changed(has_weights=is_kept), predictions, bundle.Member(network, encoder.vocabulary))

    def _scored(
        self,
        name: BaselineName,
        started: float,
        predictions: dict[str, np.ndarray],
        config: dict[str, Any],
        values: dict[str, Any],
    ) -> Baseline:
        now = time.time()
        data = self._inputs.data
        scores = {
            item.task.name: metrics.score_outputs(item.task, predictions[item.task.name], item.dev.labels)
            for item in data
        }
        if problem := metrics.undefined_score(scores):
            raise ValueError(problem)
        scores = metrics.with_means(self._inputs.tasks, scores)
        return Baseline(name=name, config=config, values=values, dev_scores=scores, started=started, ended=now)

    def _store(self, baseline: Baseline, predictions: dict[str, np.ndarray], member: bundle.Member | Tfidf) -> None:
        self._check_wanted()
        with atomic(self._folder.baselines / baseline.name) as draft:
            for item in self._inputs.data:
                write_dev_predictions(draft / "dev", item, predictions[item.task.name])
            if baseline.has_weights:
                bundle.write_member(draft / "model", member)
            (draft / RECORD).write_text(json.dumps(baseline.to_stored()), encoding="utf-8")
        self.stored[baseline.name] = baseline
        self._on_stored(baseline)


def _shown(key: str) -> bool:
    """A probe is not trained by the optimiser, so most settings have no effect on it."""
    return key.rpartition(".")[2] in ("encoder", "frozen", "max_length", "head", "pooling", "pair", "features")
