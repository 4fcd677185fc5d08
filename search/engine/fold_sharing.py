"""Has workers with no trial of their own train the later folds of running trials."""

from search.engine.messages import TrialFold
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
            for fold in worker.later_folds
        )
        return [fold for fold in folds if fold not in self._taken]

    def take(self) -> TrialFold | None:
        """The fold that its own trial would reach last, if any is on offer."""
        if not (offered := self.offered):
            return None
        last = max(offered, key=lambda offer: offer.fold)
        self._taken.add(last)
        return last

    def owner(self, shared: TrialFold) -> RemoteWorker | None:
        """The worker that runs the fold's trial. None if the trial has ended or lost its worker."""
        return next((worker for worker in self._pool.busy if worker.trial == shared.trial), None)
