"""An ensemble in figures and in words. The terminal, the model card and the report all use these."""

import shlex
from collections import Counter
from collections.abc import Sequence

from model.ensemble.estimates import Estimates
from model.objectives.metrics import with_means
from model.tasks import Task
from search.results.gains import Gain
from search.results.selection import Ensemble
from search.trials.record import BASELINES, PROBE, TrialRecord

_FEW_DEV_ROWS = 100


def score_rows(ensemble: Ensemble) -> list[list[str]]:
    """The table of scores: a header, then rows for each member, the ensemble and the baselines, with intervals."""
    names = list(ensemble.dev)

    def row(label: str, estimates: Estimates) -> list[str]:
        return [label, *(str(estimates.get(name, "")) for name in names)]

    def member_row(member: TrialRecord, estimates: Estimates) -> list[str]:
        cells = (
            str(each) if member.trains(name) else f"{each.value:.4f} untrained" for name, each in estimates.items()
        )
        return [f"{member.label}, dev", *cells]

    floor = with_means(ensemble.tasks, ensemble.description.baselines)
    members = zip(ensemble.members, ensemble.member_dev, strict=True)
    return [
        ["model", *names],
        *(member_row(member, estimates) for member, estimates in members),
        row("ensemble, dev", ensemble.dev),
        row("ensemble, corrected", ensemble.corrected),
        *([row("ensemble, test", ensemble.test)] if ensemble.test else []),
        *(row(f"{each.label}, dev", found) for each, found in ensemble.baselines if each not in ensemble.members),
        ["baseline, dev", *(f"{floor[name]:.4f}" for name in names)],
    ]


def make_up(ensemble: Ensemble) -> str:
    """A sentence that names the ensemble's method and its member trials."""

    def listed(task: str) -> str:
        counts = Counter(ensemble.trials_of(task))
        shown = {key: f" (x{count})" * (count > 1) for key, count in counts.items()}
        trials = [f"{key}{repeats}" for key, repeats in shown.items() if key != PROBE]
        probe = [f"the frozen probe{repeats}" for key, repeats in shown.items() if key == PROBE]
        return " and ".join([f"trial{'s' * (len(trials) > 1)} {', '.join(trials)}"] * bool(trials) + probe)

    tasks = list(ensemble.task_members)
    task_members = (
        "; ".join(f"{listed(task)} for {task}" for task in tasks) if ensemble.rule.per_task else listed(tasks[0])
    )
    return f"Method: {ensemble.rule.method}, with {task_members}."


def verdict(ensemble: Ensemble) -> str:
    """A few sentences on whether the ensemble beats its best member on dev by more than noise."""
    best, gain = _named(ensemble.members[0]), ensemble.gain
    for task, members in ensemble.task_members.items():
        if not all(ensemble.members[index].trains(task) for index in members):
            if ensemble.rule.per_task:
                return f"No trial with weights was trained on {task}. If any trial was, `search.keep` was too low."
            return f"Members that were not trained on {task} have a say in it. Use --per-task to leave them out."
    if len(ensemble.members) == 1:
        return f"The model is {best} alone."
    if not all(map(ensemble.members[0].trains, ensemble.task_members)):
        return f"The best member, {best}, was not trained on every task, so the ensemble is not compared with it."
    if abs(gain.value) < 1e-9:
        return f"The ensemble scores the same as its best member, {best}."
    noise = "more than noise" if gain.low > 0 or gain.high < 0 else "within noise"
    judged = (
        f"That is {noise}: by a paired bootstrap, the difference lies between {gain.low:+.4f} and {gain.high:+.4f}."
    )
    if gain.value < 0:
        return (
            f"The ensemble is worse than its best member, {best}, by {-gain.value:.4f} on dev. {judged} "
            "Use --top 1 for that trial alone."
        )
    fitted = ensemble.rule.method == "greedy" or ensemble.rule.per_task
    caveat = " This rule is fitted to dev, so compare its corrected score with that of --top 1." * fitted
    return f"The ensemble is {gain.value:.4f} above its best member, {best}, on dev. {judged}{caveat}"


def _named(record: TrialRecord) -> str:
    return f"{'the ' * (record.number == PROBE)}{record.label}"


def baseline_wins(baselines: Sequence[TrialRecord], rival: str, score: float) -> str | None:
    """What to say first if the best of `baselines`, which come best first, beats `rival`'s mean dev `score`."""
    if not baselines or baselines[0].objective <= score:
        return None
    best = baselines[0]
    if best.number != PROBE:
        advice = "A larger encoder, a higher `max_length` or more time may change that."
    elif best.has_weights:
        advice = "It is kept, so `search.ensemble` can choose it."
    else:
        advice = "To use it as a model, run the search again with `--set search.keep_probe=true`. That trains no trial."
    return f"A baseline wins: {_named(best)} scores {best.objective:.4f} on dev, and {rival} {score:.4f}. {advice}"


def baseline_beats(ensemble: Ensemble) -> str | None:
    """`baseline_wins` for an ensemble, which is not compared with its own members."""
    others = [record for record, _ in ensemble.baselines if record not in ensemble.members]
    return baseline_wins(others, "this model", ensemble.dev["mean"].value)


def gain_sentences(gains: Sequence[Gain], fewest_dev_rows: int) -> list[str]:
    """A sentence for each gain, and a warning if dev is too small to tell trials apart."""
    sentences = []
    for gain in gains:
        estimate, over = gain.estimate, gain.over
        rival = f"the best baseline, {_named(over)}" if over.number in BASELINES else f"its first trial, {over.label}"
        noise = "more than noise" if estimate.low > 0 or estimate.high < 0 else "within noise"
        interval = f"{estimate.low:+.3f} to {estimate.high:+.3f}"
        gained = f"the search gained {estimate.value:+.3f} ({interval}), which is {noise}"
        sentences.append(f"Over {rival}, {'the search gained nothing' if gain.is_over_itself else gained}.")
    if gains and fewest_dev_rows < _FEW_DEV_ROWS:
        sentences.append(
            f"With only {fewest_dev_rows} dev rows, choosing among trials is mostly fitting noise. More labelled rows "
            "would help more than more trials."
        )
    return sentences


def correction_note(ensemble: Ensemble) -> str:
    """An explanation of what the corrected score does and does not account for."""
    return (
        "Choosing on dev flatters dev. The corrected score repeats the choice among every scored trial "
        f"({ensemble.candidates}) on part of the dev rows, and scores it on the rest. It does not correct for dev "
        "having chosen each trial's checkpoint, guided the sampler, stopped trials and named finalists, nor for new "
        "data that is unlike dev."
    )


def usage(task: Task, folder: str) -> str:
    """An example command that predicts `task` with the model in `folder`."""
    command = ["search.fewshot", folder, "--support", "EXAMPLES"] if task.needs_support else ["search.predict", folder]
    return f"python -m {shlex.join([*command, 'FILE', '--task', task.name, '--out', 'predictions.csv'])}"


def shot_rows(ensemble: Ensemble, task: str) -> list[list[str]]:
    """A few-shot task's table of accuracy by number of shots: a header, a row per model and split, then chance."""
    by_model, shape = ensemble.by_shots[task], next(each.episodes for each in ensemble.tasks if each.name == task)
    assert shape
    counts = sorted({shots for found in by_model.values() for shots in found})
    return [
        [f"{task}, {shape.ways}-way", *(f"{shots} shot{'s' * (shots > 1)}" for shots in counts)],
        *([name, *(str(found.get(shots, "")) for shots in counts)] for name, found in by_model.items()),
        ["chance", *[f"{1 / shape.ways:.4f}"] * len(counts)],
    ]
