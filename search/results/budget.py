"""What an ensemble costs to use, and whether that is within a rule's budget."""

from collections.abc import Mapping, Sequence

from model.ensemble.choice import Fits, Members, Rule
from model.errors import InputError
from search.trials.record import TrialRecord


def ensemble_cost(trials: Sequence[TrialRecord], task_members: Mapping[str, Members]) -> dict[str, float]:
    """As `TrialRecord.cost`, for members that run one after another. `task_members` has indices into `trials`."""
    used = [trials[index] for index in {index for members in task_members.values() for index in members}]
    if not all(trial.cost for trial in used):
        return {}
    times = (sum(trials[index].milliseconds[task] for index in set(each)) for task, each in task_members.items())
    return {"latency_ms": round(max(times), 3), "size_mb": round(sum(trial.cost["size_mb"] for trial in used), 3)}


def budget_of(rule: Rule, trials: Sequence[TrialRecord]) -> Fits | None:
    """None for a rule that has no budget."""
    return (lambda task_members: _is_within(ensemble_cost(trials, task_members), rule)) if _limits(rule) else None


def affordable(trials: Sequence[TrialRecord], rule: Rule) -> list[TrialRecord]:
    """The trials that are each within the budget. Raises `InputError` if that rules out all that have weights."""
    fitting, kept = [each for each in trials if _is_within(each.cost, rule)], [t for t in trials if t.has_weights]
    if not kept or any(trial.has_weights for trial in fitting):
        return fitting
    costs = [trial.cost for trial in kept if trial.cost]
    if not costs:
        raise InputError("This search's trials ran under an earlier release, which did not measure speed or size.")
    fastest, smallest = (min(cost[key] for cost in costs) for key in ("latency_ms", "size_mb"))
    remedy = "Search with a smaller `encoder`, `max_layers` or `max_length`, or use `python -m search.distill`."
    if fitting:
        remedy = f"Trial {fitting[0].number} is, but lost its weights to better ones: raise `search.keep` next time."
    raise InputError(
        f"No trial with weights is within the budget. The fastest takes {fastest:g} ms a row, and the smallest has "
        f"{smallest:g} MB. {remedy}"
    )


def _limits(rule: Rule) -> dict[str, float]:
    return {key: limit for key, limit in (("latency_ms", rule.max_latency), ("size_mb", rule.max_size)) if limit}


def _is_within(cost: Mapping[str, float], rule: Rule) -> bool:
    return all(key in cost and cost[key] <= limit for key, limit in _limits(rule).items())
