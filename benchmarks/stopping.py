"""How often early stopping ends the trial that would have won, on recorded curves, and how much training it saves."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.surrogate import RECORDS, best_of, read_records
from search.space.sections import SearchSettings
from search.trials import asha
from search.trials.record import Point, TrialRecord

Curve = Sequence[float | None]
Rule = Callable[[TrialRecord, list[TrialRecord]], bool]
_SEARCHES = 200


def replay(curves: Sequence[Curve], should_stop: Rule) -> list[TrialRecord]:
    """The records that one worker would leave, training these trials in turn."""
    records: list[TrialRecord] = []
    for number, curve in enumerate(curves):
        record = TrialRecord(number=number, config={}, values={}, steps=len(curve), status="finished")
        for step, score in enumerate(curve, 1):
            scores = {"mean": score or 0}
            failure_reason = None if score is not None else "constant"
            point = Point(
                step=step, time=0, scores=scores, losses={}, lr=0, steps_per_second=0, failure_reason=failure_reason
            )
            record = record.changed(step=step, history=[*record.history, point])
            if should_stop(record, records):
                record = record.changed(status="stopped early")
                break
        records.append(record)
    return records


def measure(by_set: Sequence[Sequence[Curve]], trials: int, settings: SearchSettings) -> tuple[float, float]:
    """The share of searches that stop their eventual best, and the share of steps that are saved."""
    rule = partial(
        asha.should_stop,
        grace=settings.grace,
        reduction=settings.reduction,
        is_patient=settings.sampler == "local",
    )
    random = np.random.default_rng(0)
    lost = []
    saved = []
    for curves in by_set:
        for _ in range(_SEARCHES):
            drawn = [curves[index] for index in random.choice(len(curves), trials, replace=False)]
            records = replay(drawn, rule)
            top = max(best_of(curve) or 0 for curve in drawn)
            winners = [record for record, curve in zip(records, drawn, strict=True) if best_of(curve) == top]
            lost.append(all(record.status == "stopped early" for record in winners))
            saved.append(1 - np.mean([record.step / record.steps for record in records]))
    return float(np.mean(lost)), float(np.mean(saved))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, default=RECORDS, help="what benchmarks.recording wrote")
    records = read_records(parser.parse_args().records)
    by_set = [[curve for curve in rows["dev"] if curve] for rows in records.values()]
    print("| Sampler's rule | Trials | Best trial stopped | Steps saved |\n|---|---|---|---|")
    for sampler in ("tpe", "local"):
        for trials in (8, 32):
            lost, saved = measure(by_set, trials, SearchSettings(sampler=sampler))
            print(f"| `{sampler}` | {trials} | {lost:.0%} | {saved:.0%} |", flush=True)


if __name__ == "__main__":
    main()
