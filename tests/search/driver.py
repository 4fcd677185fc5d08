"""The driver's side of a search, with real Optuna and MLflow. Reports come from the test, so it can set scores."""

from types import SimpleNamespace

from model import bundle
from model.training.trainer import DevResult, Evaluation
from search.engine.ledger import Ledger
from search.engine.messages import Report, Weights
from search.engine.recovery import apply_findings, check_against
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.storage.description import describe
from search.storage.folder import SearchFolder
from search.storage.publisher import Publisher
from search.storage.tracking import Tracking


class Driver:
    def __init__(self, space, evaluations):
        self.inputs = load_inputs(load_space(space), None)
        self._evaluations = evaluations
        self.folder = SearchFolder(space.parent / "runs", "toy")
        self.folder.create(self.inputs.fingerprint(), "an id")
        self.reopen()

    def reopen(self):
        self.ledger = Ledger(self.inputs, self.folder)

    def recover(self):
        tracking = Tracking(None, create=True)
        tracked = tracking.tracked(tracking.check_name("toy", "an id", True, None))
        check_against(tracked, self.ledger, self.folder, describe(self.inputs))
        apply_findings(self.ledger, self.folder)

    def trial(self, *means, predictions=None, cost=None):
        """A trial with these scores. The weights at each evaluation are the same in every trial."""
        return self.evaluate(self.ledger.new_trial().number, *means, predictions=predictions, cost=cost)

    def evaluate(self, number, *means, predictions=None, cost=None):
        for step, (mean, (dev, network)) in enumerate(zip(means, self._evaluations, strict=False), 1):
            result = DevResult(dict.fromkeys(dev.scores, mean), predictions or dev.predictions, None)
            evaluation = Evaluation(step, result, {}, 0.1)
            record = self.report(number, Report(step, len(means), evaluation=evaluation, cost=cost), network)
            if record.is_over:
                break
        return record

    def report(self, number, report, network=None):
        weights = network and Weights(bundle.describe(network), bundle.weights_of(network))
        record = self.ledger.take_report(number, report, SimpleNamespace(weights=lambda: lambda: weights))
        self.ledger.writer.wait()
        assert self.ledger.writer.fault is None
        return record

    def publish(self, outcome="FINISHED", tracking_uri=None):
        about = describe(self.inputs)
        search = Tracking(tracking_uri, create=True).open_search("toy", "an id", self.folder.artifacts, None, about)
        ledger = self.ledger
        publisher = Publisher(
            lambda: search, ledger.stored, self.folder, ledger.keep, ledger.left_out, objectives=ledger.objectives
        )
        publisher.close(outcome)
        assert publisher.problem is None
