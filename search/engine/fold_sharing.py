"""Has workers with no trial of their own train the later folds of running trials."""

from model.training.cross_validation import FoldResult
from search.engine.messages import Report, TrialFold
from search.engine.pool import RemoteWorker, WorkerPool


class FoldSharing:
    """The folds that are on offer to idle workers.

    A trial never waits for another worker: it trains each fold whose result has not come. So a fold is given out once,
    and nothing need be done if its worker fails.
    """

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._taken: set[TrialFold] = set()

    @property
    def offered(self) -> list[TrialFold]:
        folds = (
            TrialFold(worker.trial, fold)
            for worker in self._pool.workers.values()
            if worker.trial is not None
            for fold in worker.wanted_folds[1:]
        )
        return [fold for fold in folds if fold not in self._taken]

    def take(self, worker: RemoteWorker) -> TrialFold | None:
        """For an idle worker, the fold that its own trial would reach last. None if it would slow a trial's GPU."""
        offered = self.offered
        if not offered or (worker.gpu and any(other.gpu == worker.gpu for other in self._pool.busy)):
            return None
        last = max(offered, key=lambda offer: offer.fold)
        self._taken.add(last)
        return last

    def take_report(self, worker: RemoteWorker, shared: TrialFold, report: Report) -> bool:
        """Pass a finished fold to its trial. Returns whether the worker should go on with it.

        An error is dropped: if it is the trial's, its own worker will meet it.
        """
        owner = next((other for other in self._pool.busy if other.trial == shared.trial), None)
        if report.error or owner is None or shared.fold not in owner.wanted_folds:
            return False
        worker.fold_conditions.update(report.changes.values())
        if report.evaluation:
            owner.take_fold(FoldResult(shared.fold, report.evaluation, worker.fold_conditions))
        return report.evaluation is None
